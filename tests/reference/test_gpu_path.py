"""The GPU path, on a stand-in whose tensors cannot be read or mixed with the host's. `--stand-in` runs far more."""

import json

import pytest
import test_alignment_layouts as alignment_layouts
import test_layouts as layout_tests
from layouts import flags
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    PACKED,
    TEN_ADAMW_STEPS,
    assert_equal,
    assert_identical_runs,
    assert_trains_as_reference,
    each_kernel_form,
    greedy_flags,
    greedy_text,
)
from test_generate import write_talker
from test_layouts import OFFLOADED
from tiny_models import FAMILIES, load_model, read_tensors, write_model, write_tokenizer

pytestmark = pytest.mark.usefixtures("stand_in")


@each_kernel_form
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_equals_the_reference(job, family, fused):
    write_model(job.model, family)
    assert_trains_as_reference(job, **GRADIENT_STEP | PACKED, fused_kernels=fused, device="cuda")


@pytest.mark.parametrize("objective", alignment_layouts.LAYOUTS)
def test_every_objective_equals_the_cpus(job, objective):
    settings = alignment_layouts.settings_for(job, objective)
    run, expected = job.train(**settings, device="cuda"), job.train(**settings, device="cpu")
    layout_tests.assert_same_numbers(run, expected, alignment_layouts.TOLERANCE)


@pytest.mark.parametrize(
    ("model", "layout", "more"),
    [
        ("gpt2", "pipeline4", {}),
        ("gpt2", "shard2 pipeline2", OFFLOADED),
        ("qwen3", "shard3", {"optimizer": "muon", "learning_rate": 0.01, "adam_epsilon": 1e-4}),
        ("qwen3", "shard2 zero1 tensor2", {}),
        ("lora", "replicate2 context2", {}),
        ("falcon", "tensor3", {}),
        ("mixtral", "shard4 expert2", {}),
    ],
)
def test_layouts_equal_one_cpu(job, model, layout, more):
    settings = layout_tests.settings_for(job, model) | {"optimizer": "sgd", "learning_rate": 0.1, "max_steps": 2} | more
    expected = job.train(**settings, device="cpu")
    layout_tests.assert_same_numbers(job.train(*flags(layout), **settings, device="cuda"), expected, 1e-4)


@pytest.mark.parametrize("lacks", ["", "kernels"])
def test_an_offloaded_qlora_run_resumes_here_and_on_a_cpu(job, stand_in, lacks):
    stand_in(lacks=lacks)
    write_model(job.model, "llama")
    settings = (
        TEN_ADAMW_STEPS | FRESH_LORA | OFFLOADED | {"adapter": "qlora", "optimizer": "adamw_8bit", "save_steps": 9}
    )
    whole = job.train(**settings)
    assert "Offloaded to host memory" in whole.stderr
    settings["resume_from_checkpoint"] = whole.output / "checkpoint-9"
    assert_identical_runs(job.train(**settings), whole)
    assert_equal(read_tensors(job.train(**settings, device="cpu").output), read_tensors(whole.output))


def test_generation_equals_the_reference(job, drover):
    tokenizer = write_talker(job.model, "mistral")
    expected = greedy_text(load_model(job.model), tokenizer, "the quick fox", 12)
    assert drover("generate", job.model, *greedy_flags("the quick fox", 12), "--device", "cuda").stdout == expected


@pytest.mark.parametrize("more", [{"bf16": True}, OFFLOADED, {"fp16": True, "optimizer": "muon"}, {"fp8": True}])
def test_a_step_waits_for_the_device_once(job, stand_in, more):
    stand_in(waits=1)
    write_model(job.model, "llama_biased")
    log = job.train(**TEN_ADAMW_STEPS | more | {"max_steps": 4}, gradient_accumulation_steps=2).stderr
    assert log[log.index("Training 1/4") : log.index("Training 4/4")].count("The host waits") == 3


@pytest.mark.parametrize(
    ("lacks", "changes", "form"),
    [
        ("", {}, "ATen's flash form"),
        ("", {"head_dim": 14}, "ATen's memory-efficient form"),
        ("flash efficient", {}, "the banded plain form, since neither"),
        ("", {"attention_dropout": 0.1}, "the banded plain form, since ATen's have no"),
    ],
)
def test_the_best_form_of_attention_is_taken_and_named(job, stand_in, lacks, changes, form):
    stand_in(lacks=lacks)
    write_model(job.model, "llama_biased", **changes)
    settings = GRADIENT_STEP | PACKED | {"bf16": True}
    run, expected = job.train(**settings), job.train(**settings, device="cpu")
    assert run.stderr.count(f"attention runs {form}") == 1
    assert_equal(read_tensors(run.output), read_tensors(expected.output), 0.05)


def test_a_stream_that_is_made_ahead_has_the_same_rows_and_resumes(job):
    write_tokenizer(write_model(job.model, "llama"))
    texts = job.dataset([{"text": "the quick fox " * (1 + index % 5)} for index in range(90)], type="pretrain")
    settings = TEN_ADAMW_STEPS | {"datasets": None, "pretraining_dataset": texts, "streaming_multipack_buffer_size": 7}
    whole = job.train(**settings, save_steps=4)
    assert whole.column("loss") == pytest.approx(job.train(**settings, device="cpu").column("loss"), rel=1e-4)
    assert_identical_runs(job.train(**settings, resume_from_checkpoint=whole.output / "checkpoint-4"), whole)


@pytest.mark.parametrize("key", ["bf16", "tf32", "fp8"])
def test_a_format_that_the_gpu_lacks_is_refused(job, stand_in, key):
    stand_in(lacks="bf16 tf32 fp8")
    write_model(job.model, "llama")
    assert f"the GPU, Stand-in, has no `{key}`" in job.refusal(**{key: True})
    assert "Stand-in, fp32, fused" in job.train(bf16="auto", tf32="auto").stderr


def test_missing_devices_are_refused_and_can_be_planned_for(job, stand_in):
    write_model(job.model, "llama")
    stand_in(gpus=2)
    assert "a host has 2 for its 3 ranks" in job.train("--nproc", 3, code=2).stderr
    assert "`make rocm`" in job.refusal(device="rocm")
    assert job.plan()["memory_limit_bytes"] == 16 * 2**30
    stand_in(gpus=0)
    assert "no such GPU is visible" in job.refusal(device="cuda")
    assert "CPU" in job.train().stderr
    assert "allowance for the GPU's context" in job.run("plan", device="cuda").stdout


def test_an_allocation_that_fails_prints_the_plan_beside_what_was_used(job, stand_in):
    stand_in(memory=700_000)
    write_model(job.model, "llama")
    message = job.train(code=1).stderr.split("The GPU ran out of memory")[1]
    assert all(word in message for word in ("activations", "Planned: ", "Used: ", "`memory_limit`"))


@pytest.mark.parametrize("family", ["llama_biased", "gemma2", "mixtral"])
@pytest.mark.parametrize("more", [{}, {"bf16": True}, {"bf16": True, "fp8": True}])
def test_the_plan_covers_the_tensors_without_its_allowances(job, family, more):
    write_model(job.model, family)
    settings = PACKED | more | {"micro_batch_size": 7}
    plan = job.plan(**settings)
    tensors = plan["peak_memory_bytes"] - plan["allowance_bytes"]
    assert 0.98 <= tensors / job.train(**settings).column("peak_memory_bytes")[0] <= 1.3


def test_a_failed_rank_ends_those_that_wait_for_their_gpu(job, drover):
    write_model(job.model, "llama")
    config = job.config(tensor_parallel_size=2, max_steps=3)
    first = [
        drover.programs / "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        1,
        drover.program,
        "train",
        config,
    ]
    result = drover("train", config, launcher=[*first, ":", "-n", 1, "env", "STAND_IN_MEMORY=700000"], code=1)
    assert "rank 1: The GPU ran out of memory" in result.stderr


def checks_of(result):
    report = json.loads(result.stdout)
    return report, [check for device in report["devices"] for check in device["checks"]]


def test_doctor_passes_every_kernel_on_teams_of_threads(drover, stand_in):
    stand_in(gpus=1, team=3)
    report, checks = checks_of(drover("doctor", "--json"))
    assert report["passed"] and {check["precision"] for check in checks} == {"fp32", "bf16", "fp16", "fp8"}
    assert {"attention", "8-bit AdamW", "training steps"} <= {check["name"] for check in checks}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_doctor_checks_the_collectives(drover, stand_in, device):
    stand_in(gpus=3, lacks="bf16 fp8")
    report, checks = checks_of(drover("doctor", "--json", "--nproc", 3, "--device", device))
    assert report["passed"] and [check["name"] for check in checks].count("reduce-scatter") == 3
    assert device == "cpu" or [each["peers"] for each in report["devices"]] == [[1], [0], []]


def test_doctor_fails_a_device_that_fails(drover, stand_in):
    stand_in(gpus=1, memory=500_000, lacks="bf16 fp8")
    result = drover("doctor", code=1)
    assert "FAILED fp32  products" in result.stdout and "ok     fp32  AdamW" in result.stdout


def test_a_pipeline_refuses_streams_that_take_turns(job, monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    write_model(job.model, "llama")
    assert "CUDA_DEVICE_MAX_CONNECTIONS: is 1" in job.train(*flags("pipeline2"), code=2).stderr


@pytest.mark.parametrize(
    "settings",
    [
        {"qat": {"weight_dtype": "nvfp4"}, "use_eaft": True, "lisa_n_layers": 1, "lisa_step_interval": 1},
        {"qat": {"weight_dtype": "mxfp4", "activation_dtype": "int8"}},
        FRESH_LORA | {"peft": {"loftq_config": {"loftq_bits": 4}}},
        {"process_reward_model": True},
    ],
)
def test_the_techniques_give_the_cpus_loss(job, settings):
    write_tokenizer(write_model(job.model, "llama", hidden_size=64, intermediate_size=96, num_attention_heads=4))
    if "process_reward_model" in settings:
        settings = settings | {
            "datasets": job.dataset([{"prompt": "a", "completions": ["b"], "labels": [1]}], type="stepwise_supervised")
        }
    run, expected = (job.train(**settings, device=device) for device in ("cuda", "cpu"))
    # Where inputs are rounded, the last bits decide some codes.
    tolerance = 1e-2 if "activation_dtype" in settings.get("qat", {}) else 1e-4
    for field in ("loss", "grad_norm"):
        assert run.column(field) == pytest.approx(expected.column(field), rel=tolerance)
