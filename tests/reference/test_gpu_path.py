"""The GPU path, on a mock whose tensors cannot be read or mixed with the host's. `--mock-gpu` runs far more."""

import json
import re
import sys

import pytest
import test_alignment_layouts as alignment_layouts
import test_layouts as layout_tests
import test_tools as tools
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
from test_adapter_variants import ALL_AT_ONCE
from test_generate import write_talker
from test_layouts import OFFLOADED
from tiny_families import FAMILIES, RECENT
from tiny_models import (
    END_OF_TEXT_ID,
    END_OF_TURN_ID,
    TOKENIZER_SIZE,
    edit_tensors,
    load_model,
    read_tensors,
    write_model,
    write_tokenizer,
)

pytestmark = pytest.mark.usefixtures("mock")


@each_kernel_form
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_equals_the_reference(job, family, fused):
    write_model(job.model, family)
    assert_trains_as_reference(job, **GRADIENT_STEP | PACKED, fused_kernels=fused, device="cuda")


@pytest.mark.parametrize("family", RECENT)
def test_every_recent_family_equals_the_reference(job, family):
    write_model(job.model, family)
    assert_trains_as_reference(job, **GRADIENT_STEP | PACKED, device="cuda")


@pytest.mark.parametrize("family", ["qwen3_5", "gemma4", "gpt_oss", "deepseek_v3", "nemotron_h"])
def test_recent_layers_decode_as_on_the_cpu(drover, tmp_path, family):
    write_model(tmp_path / "model", family, vocab_size=TOKENIZER_SIZE, tie_word_embeddings=False, eos_token_id=None)
    write_tokenizer(tmp_path / "model")
    head = read_tensors(tmp_path / "model")["lm_head.weight"]
    head[[END_OF_TEXT_ID, END_OF_TURN_ID]] = 0
    edit_tensors(tmp_path / "model", {"lm_head.weight": head})
    texts = [drover("generate", "model", *greedy_flags("a dog", 12), "--device", it).stdout for it in ("cuda", "cpu")]
    assert texts[0] == texts[1] and len(set(texts[0])) > 3


@pytest.mark.parametrize("objective", alignment_layouts.LAYOUTS)
def test_every_objective_equals_the_cpus(job, objective):
    settings = alignment_layouts.settings_for(job, objective)
    run, expected = job.train(**settings, device="cuda"), job.train(**settings, device="cpu")
    layout_tests.assert_same_numbers(run, expected, alignment_layouts.TOLERANCE)


@pytest.mark.parametrize("loss", ["forward_kl", "jsd"])
def test_distillation_and_the_adapters_variants_equal_the_cpus(job, loss):
    write_model(job.model, "gemma2")
    settings = TEN_ADAMW_STEPS | ALL_AT_ONCE | {"max_steps": 4, "kd_loss": loss, "kd_ce_alpha": 0.3}
    settings["teacher_model"] = write_model(job.folder / "teacher", "llama")
    run, expected = job.train(**settings, device="cuda"), job.train(**settings, device="cpu")
    assert_equal(read_tensors(run.output), read_tensors(expected.output))
    assert run.column("loss") == pytest.approx(expected.column("loss"), rel=1e-4)


def test_rollouts_with_tools_equal_the_cpus(job, monkeypatch):
    monkeypatch.setenv("DROVER_PYTHON", sys.executable)
    tools.write_caller(job.model)
    settings = tools.settings_of(job, tools.TOOLS, max_steps=1)
    run, expected = job.train(**settings, device="cuda"), job.train(**settings, device="cpu")
    assert run.column("tool_calls") == expected.column("tool_calls") != [0]
    assert run.column("entropy") == pytest.approx(expected.column("entropy"), rel=1e-4)


@pytest.mark.parametrize(
    ("model", "layout", "more"),
    [
        ("gpt2", "pipeline4", {}),
        ("gpt2", "shard2 pipeline2", OFFLOADED),
        ("qwen3", "shard3", {"optimizer": "muon", "learning_rate": 0.01, "adam_epsilon": 1e-4}),
        ("qwen3", "shard2 zero1 tensor2", {}),
        ("lora", "replicate2 context2", {}),
        ("falcon", "tensor3", {}),
        ("gpt2", "shard2 tensor2 sequence1", {}),
        ("mixtral", "shard4 expert2", {}),
    ],
)
def test_layouts_equal_one_cpu(job, model, layout, more):
    settings = layout_tests.settings_for(job, model) | {"optimizer": "sgd", "learning_rate": 0.1, "max_steps": 2} | more
    expected = job.train(**settings, device="cpu")
    layout_tests.assert_same_numbers(job.train(*flags(layout), **settings, device="cuda"), expected, 1e-4)


@pytest.mark.parametrize("layout", ["replicate2", "shard3", "shard2 zero1 replicate2", "tensor2 sequence1", "tensor2"])
def test_sums_may_travel_as_bf16(job, mock, layout):
    mock(log=1)
    settings = layout_tests.settings_for(job, "qwen3") | GRADIENT_STEP | {"eval_strategy": "no", "eval_on_start": None}
    wide, narrow = (job.train(*flags(layout), **settings, reduce_dtype=dtype) for dtype in ("fp32", "bf16"))
    assert_equal(read_tensors(narrow.output), read_tensors(wide.output), 0.05)
    sent = [sum(map(int, re.findall(r"NCCL: \d+ calls, (\d+) bytes", run.stderr))) for run in (wide, narrow)]
    assert sent[1] < 0.9 * sent[0]


@pytest.mark.parametrize("layout", ["replicate2", "shard3"])
def test_small_tensors_share_one_call(job, mock, layout):
    mock(log=1)
    log = job.train(*flags(layout), **layout_tests.settings_for(job, "lora")).stderr
    assert set(re.findall(r"NCCL: (\d+) calls", log)) == {"1"}


@pytest.mark.parametrize("lacks", ["", "kernels"])
def test_an_offloaded_qlora_run_resumes_here_and_on_a_cpu(job, mock, lacks):
    mock(lacks=lacks)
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


@pytest.mark.parametrize(
    ("lacks", "changes", "form"),
    [
        ("", {}, "ATen's flash kernel"),
        ("flash", {}, "ATen's memory-efficient kernel (not flash: not built)"),
        ("", {"head_dim": 14}, "the banded kernel (not flash: no kernel has heads"),
        ("flash efficient", {}, "the banded kernel (not flash: not built; not memory-efficient: not built)"),
        ("", {"attention_dropout": 0.1}, "the banded kernel (ATen's kernels have no"),
        ("kernels", {"attention_dropout": 0.1}, "the reference kernel (ATen's kernels have no"),
    ],
)
def test_the_best_form_of_attention_is_taken_and_named(job, mock, lacks, changes, form):
    mock(lacks=lacks)
    write_model(job.model, "llama_biased", **changes)
    settings = GRADIENT_STEP | PACKED | {"bf16": True}
    run, expected = job.train(**settings), job.train(**settings, device="cpu")
    assert run.stderr.count(f"attention runs {form}") == 1
    assert_equal(read_tensors(run.output), read_tensors(expected.output), 0.05)


@pytest.mark.parametrize("speed", ["faster", "slower"])
def test_cudnn_takes_documents_of_one_length_if_it_is_faster(job, mock, speed):
    mock(cudnn=speed)
    write_model(job.model, "llama_biased", max_position_embeddings=64)
    rows = [[3 + (row * index) % 50 for index in range(64)] for row in (1, 2)]
    settings = GRADIENT_STEP | {"bf16": True, "sequence_len": 64, "micro_batch_size": 2}
    settings["datasets"] = job.dataset([{"input_ids": ids, "labels": ids} for ids in rows])
    run, expected = job.train(**settings), job.train(**settings, device="cpu")
    assert ("attention runs cuDNN's kernel on 2 documents of 64 tokens" in run.stderr) == (speed == "faster")
    assert_equal(read_tensors(run.output), read_tensors(expected.output), 0.05)


def test_the_banded_kernel_crosses_the_edges_of_its_bands(job):
    write_model(job.model, "gemma2", sliding_window=70, attention_dropout=0.2, max_position_embeddings=1100)
    ids = [3 + index * index % 53 for index in range(1100)]
    settings = GRADIENT_STEP | {"sequence_len": 1100, "datasets": job.dataset([{"input_ids": ids, "labels": ids}])}
    layout_tests.assert_same_numbers(job.train(**settings), job.train(**settings, device="cpu"), 1e-4)


@pytest.mark.parametrize(
    ("fault", "words"), [("memory", "The GPU ran out of memory"), ("device", "illegal memory access")]
)
def test_a_fault_in_the_trial_of_attention_ends_the_run(job, mock, fault, words):
    mock(faults=fault)
    write_model(job.model, "llama_biased")
    assert words in job.train(bf16=True, code=1).stderr


KERNELS = {"DropoutAdd": "dropout and sums", "Rotary": "rotary positions", "ActivationForward": "activations"}
KERNELS |= {"ActivationBackward": "activations", "NormForward": "norms", "NormBackward": "norms"}
KERNELS |= {"CrossEntropy": "cross-entropy", "AttendToCache": "attention to a cache", "Sample": "sampling"}
KERNELS |= {"Dequantise": "dequantising", "SumOfSquares": "AdamW", "AdamW": "AdamW", "AdamW8Bit": "8-bit AdamW"}


@pytest.mark.parametrize(("kernel", "name"), KERNELS.items())
def test_a_wrong_kernel_is_named_and_replaced_by_its_reference(job, mock, kernel, name):
    mock(breaks=kernel)
    settings = alignment_layouts.settings_for(job, "grpo") | FRESH_LORA | {"adapter": "qlora"}
    settings["max_steps"] = 1 if "8-bit" in name else 2  # A code of its moments may round either way.
    settings |= {"optimizer": "adamw_8bit" if "8-bit" in name else "adamw", "adam_epsilon": 1e-2, "learning_rate": 0.01}
    run, expected = job.train(**settings), job.train(**settings, device="cpu")
    assert re.findall(r"the kernel for (.*) differs from its reference", run.stderr) == [name]
    assert_equal(read_tensors(run.output), read_tensors(expected.output))


def test_a_wrong_kernel_on_another_rank_is_reported_and_fails_doctor(job, drover, mock):
    write_model(job.model, "llama")
    result = train_on_two_ranks(drover, job.config(), "MOCK_BREAKS=NormForward")
    assert result.stderr.count("warning: on GPU 1, the kernel for norms differs") == 1
    mock(gpus=1, breaks="NormForward", lacks="bf16 fp8")
    assert "FAILED fp32  norms" in drover("doctor", code=1).stdout


@pytest.mark.parametrize("pins", [0, 1_100_000])
def test_offloading_goes_on_where_the_system_pins_less(job, mock, pins):
    write_model(job.model, "llama", intermediate_size=400)
    settings = TEN_ADAMW_STEPS | OFFLOADED | {"max_steps": 2}
    expected = job.train(**settings)
    mock(pins=pins)
    run = job.train(**settings)
    assert "the system pinned" in run.stderr and "the system pinned" not in expected.stderr
    assert_identical_runs(run, expected)


def test_a_gpu_without_expandable_segments_does_without(job, mock):
    mock(lacks="expandable")
    write_model(job.model, "llama")
    assert "has no expandable segments (CUDA driver error: operation not supported)" in job.train().stderr


def test_a_stream_that_is_made_ahead_has_the_same_rows_and_resumes(job):
    write_tokenizer(write_model(job.model, "llama"))
    texts = job.dataset([{"text": "the quick fox " * (1 + index % 5)} for index in range(90)], type="pretrain")
    settings = TEN_ADAMW_STEPS | {"datasets": None, "pretraining_dataset": texts, "streaming_multipack_buffer_size": 7}
    whole = job.train(**settings, save_steps=4)
    assert whole.column("loss") == pytest.approx(job.train(**settings, device="cpu").column("loss"), rel=1e-4)
    assert_identical_runs(job.train(**settings, resume_from_checkpoint=whole.output / "checkpoint-4"), whole)


@pytest.mark.parametrize("key", ["bf16", "tf32", "fp8"])
def test_a_format_that_the_gpu_lacks_is_refused(job, mock, key):
    mock(lacks="bf16 tf32 fp8")
    write_model(job.model, "llama")
    assert f"the GPU, Mock GPU, does not support `{key}`" in job.refusal(**{key: True})
    assert "Mock GPU, fp32, fused" in job.train(bf16="auto", tf32="auto").stderr


def test_missing_devices_are_refused_and_can_be_planned_for(job, mock):
    write_model(job.model, "llama")
    mock(gpus=2)
    assert "a host has 2 for its 3 ranks" in job.train("--nproc", 3, code=2).stderr
    assert "`make rocm`" in job.refusal(device="rocm")
    assert job.plan()["memory_limit_bytes"] == 16 * 2**30
    mock(gpus=0)
    assert "no such GPU is visible" in job.refusal(device="cuda")
    assert "CPU" in job.train().stderr
    plan = job.run("plan", device="cuda").stdout
    assert "allowance for the GPU's context" in plan and "no GPU has run Drover yet" in plan


def test_an_allocation_that_fails_prints_the_plan_beside_what_was_used(job, mock):
    mock(memory=700_000)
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


def test_the_plan_covers_flash_attentions_rows_for_each_document(job):
    """Here they are most of the memory."""
    write_model(job.model, "llama_biased")
    settings = PACKED | {"bf16": True, "datasets": job.dataset([{"input_ids": [3, 4], "labels": [3, 4]}] * 96)}
    plan = job.plan(**settings)
    used = job.train(**settings).column("peak_memory_bytes")[0]
    assert used > 48 * 128 * 6 * 32 * 4 and 0.98 <= (plan["peak_memory_bytes"] - plan["allowance_bytes"]) / used <= 1.1


def train_on_two_ranks(drover, config, variable_of_the_second, code=0):
    first = [drover.programs / "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 1, drover.program]
    launcher = [*first, "train", config, ":", "-n", 1, "env", variable_of_the_second]
    return drover("train", config, launcher=launcher, code=code)


def aborted_communicators(job):
    """Of each communicator, the ranks that aborted it."""
    return [{file.name for file in place.glob("aborted-*")} for place in job.folder.glob("mock-*")]


def test_a_failed_rank_ends_those_that_wait_for_their_gpu(job, drover):
    write_model(job.model, "llama")
    config = job.config(tensor_parallel_size=2, max_steps=3)
    result = train_on_two_ranks(drover, config, "MOCK_MEMORY=700000", code=1)
    assert "rank 1: The GPU ran out of memory" in result.stderr


def test_a_collective_that_hangs_is_aborted_after_the_timeout(job, drover):
    write_model(job.model, "llama")
    config = job.config(tensor_parallel_size=2, max_steps=1000, ddp_timeout=3)
    message = train_on_two_ranks(drover, config, "MOCK_STALLS_AT=60", code=1).stderr
    assert re.search(r"error: rank \d, at step \d+, while .*: a collective has not ended .* \(`ddp_timeout`\)", message)
    assert any(aborted_communicators(job))


def test_a_job_frees_its_communicators_before_it_exits(job):
    write_model(job.model, "llama")
    job.train(*flags("tensor2"))
    assert aborted_communicators(job) == [{"aborted-0", "aborted-1"}] * 2


def checks_of(result):
    report = json.loads(result.stdout)
    return report, [check for device in report["devices"] for check in device["checks"]]


def test_doctor_passes_every_kernel_on_teams_of_threads(drover, mock):
    mock(gpus=1, team=3)
    report, checks = checks_of(drover("doctor", "--json"))
    assert report["passed"] and {check["precision"] for check in checks} == {"fp32", "bf16", "fp16", "fp8"}
    assert {"attention", "8-bit AdamW", "training steps", "NCCL with one rank"} <= {check["name"] for check in checks}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_doctor_checks_the_collectives(drover, mock, device):
    mock(gpus=3, lacks="bf16 fp8")
    report, checks = checks_of(drover("doctor", "--json", "--nproc", 3, "--device", device))
    assert report["passed"] and [check["name"] for check in checks].count("reduce-scatter") == 3
    assert device == "cpu" or [each["peers"] for each in report["devices"]] == [[1], [0], []]


def test_doctor_fails_a_device_that_fails(drover, mock):
    mock(gpus=1, memory=500_000, lacks="bf16 fp8")
    result = drover("doctor", code=1)
    assert "FAILED fp32  matmuls" in result.stdout and "ok     fp32  AdamW" in result.stdout


@pytest.mark.parametrize(
    ("model", "layout", "micro_batch_size"),
    [("gpt2", "pipeline4", 1), ("gpt2", "pipeline4", 3), ("gpt2", "pipeline3", 6), ("mixtral", "shard2 pipeline2", 1)]
    + [("gpt2", "pipeline2 virtual2", size) for size in (1, 6)],
)
def test_a_pipeline_needs_no_two_collectives_to_run_at_once(job, mock, model, layout, micro_batch_size):
    """NCCL does not promise that they will. The micro-batches are more than the stages, fewer, and one."""
    mock(serial=1)
    settings = layout_tests.settings_for(job, model) | {"optimizer": "sgd", "learning_rate": 0.1, "max_steps": 2}
    settings |= {"micro_batch_size": micro_batch_size, "ddp_timeout": 30}
    expected = job.train(**settings, device="cpu")
    layout_tests.assert_same_numbers(job.train(*flags(layout), **settings, device="cuda"), expected, 1e-4)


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
