"""`drover plan`, the choices that make a run fit, and that recomputing and offloading change no bit."""

import json
import re
import resource

import pytest
from layouts import flags
from parity import FRESH_LORA, PACKED, TEN_ADAMW_STEPS, Run, assert_identical_runs
from tiny_models import DROPOUTS, tiny_config, write_model

MIB, GIB = 2**20, 2**30
LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64}
LLAMA_70B |= {"num_key_value_heads": 8, "vocab_size": 128256, "tie_word_embeddings": False, "head_dim": 128}
LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "num_attention_heads": 32}
LLAMA_1B |= {"num_key_value_heads": 4, "vocab_size": 32000, "tie_word_embeddings": False, "head_dim": 64}
NO_DATA = {"datasets": None, "max_steps": 5, "sequence_len": 2048, "micro_batch_size": 1}
OFFLOADS = ("offload_optimizer", "activation_offloading", "offload_params")
NO_OFFLOAD = dict.fromkeys(OFFLOADS, False)


def write_config(job, sizes):
    tiny_config("llama", **sizes).save_pretrained(job.model)


def test_a_70b_model_is_planned_from_its_config_alone_for_a_cluster(job):
    write_config(job, LLAMA_70B)
    cluster = [
        "--device",
        "cuda",
        "--nproc",
        8,
        "--nnodes",
        4,
        "--memory-limit",
        "80GiB",
        "--host-memory-limit",
        "1TiB",
    ]
    plan = job.plan(
        *cluster, **NO_DATA | {"bf16": "auto", "sequence_len": 8192, "save_steps": 1, "save_total_limit": 2}
    )
    parameters = 70_553_706_496
    assert (plan["fits"], plan["steps"], plan["parameters"]) == (True, 5, parameters)
    assert plan["layout"] == plan["layout"] | {"dp_shard_size": 32, "global_batch_size": 32, "precision": "bf16"}
    assert 0 < plan["layout"]["recomputed_blocks"] < 80
    assert 77 * GIB < plan["peak_memory_bytes"] == sum(plan["breakdown"].values()) <= 80 * GIB
    assert plan["breakdown"]["optimizer"] == pytest.approx(12 * parameters / 32, rel=1e-3)
    assert plan["disk_bytes"] == pytest.approx((3 * 12 + 4) * parameters, rel=1e-3)


def test_a_gpu_offloads_to_its_host_whose_ranks_share_its_memory(job):
    write_config(job, LLAMA_1B)
    machine = ["--device", "cuda", "--nproc", 2, "--memory-limit", "6GiB"]
    plan = job.plan(*machine, **NO_DATA)
    assert plan["layout"]["offload_optimizer"]
    assert plan["host_breakdown"]["optimizer"] == 2 * plan["offloaded"]["optimizer"] > 8e9
    refusal = job.run("plan", *machine, "--host-memory-limit", "4GiB", code=3, **NO_DATA)
    assert "each host needs" in refusal.stderr and "Fits     no" in refusal.stdout


def test_steps_are_exact_and_need_data_without_max_steps(job):
    write_model(job.model, "llama")
    settings = PACKED | {"max_steps": None, "num_epochs": 2.5}
    assert job.plan(**settings)["steps"] == job.train(**settings).column("step")[-1] == 10
    assert "`max_steps`" in job.run("plan", code=2, **settings, datasets=None).stderr
    assert job.plan(datasets=[{"path": "absent.jsonl"}], max_steps=7)["steps"] == 7


def test_planned_activations_grow_linearly(job):
    write_config(job, LLAMA_1B)
    short, long = (
        job.plan("--memory-limit", "1TiB", **NO_DATA | {"sequence_len": tokens})["breakdown"]["activations"]
        for tokens in (1024, 16384)
    )
    assert long == 16 * short


def test_open_settings_are_chosen_fastest_first_and_never_change_the_step(job):
    write_config(job, LLAMA_1B)
    settings = NO_DATA | {"micro_batch_size": None, "global_batch_size": 4}
    seen = []
    for limit in (64, 21.5, 19, 11, 3):
        plan = job.plan("--memory-limit", f"{limit}GiB", **settings)
        layout = plan["layout"]
        assert plan["peak_memory_bytes"] <= limit * GIB and layout["global_batch_size"] == 4
        recomputed = layout["recomputed_blocks"]
        seen.append((layout["micro_batch_size"], 0 < recomputed < 22, [key for key in OFFLOADS if layout[key]]))
    assert seen[:4] == [(4, False, []), (1, False, []), (1, True, []), (1, True, ["offload_optimizer"])]
    assert {"offload_optimizer", "offload_params"} <= set(seen[4][2])


def test_no_more_blocks_are_recomputed_than_needed(job):
    write_config(job, LLAMA_1B)
    plan = job.plan("--memory-limit", "19GiB", **NO_DATA)
    exact, less = (job.plan("--memory-limit", plan["peak_memory_bytes"] - by, **NO_DATA)["layout"] for by in (0, 1))
    assert exact["recomputed_blocks"] == plan["layout"]["recomputed_blocks"] == less["recomputed_blocks"] - 1


@pytest.mark.parametrize("limit", ["24GiB", "10GiB", "1GiB"])
def test_every_setting_that_a_refusal_offers_fits(job, limit):
    write_config(job, LLAMA_1B)
    settings = NO_DATA | NO_OFFLOAD | {"gradient_checkpointing": False, "micro_batch_size": 4}
    refusal = job.run("plan", "--json", "--memory-limit", limit, code=3, **settings)
    assert not json.loads(refusal.stdout)["fits"] and "Largest items: activations" in refusal.stderr
    remedies = refusal.stderr.split("any of these:\n")[1].splitlines()
    assert len(remedies) >= 2
    for remedy in remedies:
        flags = [f"--{key}={value}" for key, value in re.findall(r"`(\w+): (\w+)`", remedy)]
        assert job.plan("--memory-limit", limit, *flags, **settings)["fits"]


def test_ranks_shard_before_they_offload(job):
    write_config(job, LLAMA_1B)
    layout = job.plan("--device", "cuda", "--nproc", 2, **NO_DATA, memory_limit="6GiB")["layout"]
    assert (layout["offload_optimizer"], layout["dp_replicate_size"]) == (True, 1)


def test_a_run_that_cannot_fit_stops_before_a_weight_is_read(job):
    (write_model(job.model, "llama") / "model.safetensors").write_text("not weights")
    run = job.train(code=3, memory_limit="50MiB")
    assert "`memory_limit: " in run.stderr and not run.output.exists()


def test_a_run_that_would_fill_the_disk_is_refused(job):
    write_model(job.model, "llama")
    run = job.train(code=3, max_steps=10**12, save_steps=1)
    assert "does not fit on disk" in run.stderr and "`save_total_limit: " in run.stderr


def test_a_limit_on_addresses_is_a_limit_on_memory(job, drover):
    write_config(job, LLAMA_1B)
    config = job.config(**NO_DATA | NO_OFFLOAD)
    refusal = drover("plan", config, code=3, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 * GIB,) * 2))
    assert "ulimit -v" in refusal.stderr


@pytest.mark.parametrize("squeeze", [0, 120 * MIB, 250 * MIB], ids=["ample", "recomputing", "offloading"])
def test_a_run_stays_within_its_limit_and_near_its_plan(job, squeeze):
    """The program's own pages vary by tens of MiB between systems, so a rank's tensors must be several times larger."""
    sizes = {"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 8, "vocab_size": 2000, "head_dim": 64}
    write_config(job, sizes)
    rows = [{"input_ids": list(range(length))} for length in (900, 1024, 700)]
    settings = {"datasets": job.dataset(rows), "sequence_len": 1024, "micro_batch_size": 1, "max_steps": 3}
    settings |= {"reinit_weights": True, "threads": 2, "save_steps": 2}
    settings["memory_limit"] = job.plan(**settings)["peak_memory_bytes"] - squeeze
    planned = job.plan(**settings)["peak_memory_bytes"]
    run = job.train(**settings)
    assert planned - 64 * MIB < run.column("peak_memory_bytes")[-1] <= planned <= settings["memory_limit"]
    assert ("recomputes 0 of" in run.stderr and "no offload" in run.stderr) == (squeeze == 0)


MEMORY_SETTINGS = [
    {"gradient_checkpointing": True},
    *({key: True} for key in OFFLOADS),
    dict.fromkeys(("gradient_checkpointing", *OFFLOADS), True),
]


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {}),
        ("qwen3", {"bf16": True}),
        ("llama", FRESH_LORA | {"lora_dropout": 0.3, "bf16": True, "lora_modules_to_save": ["lm_head"]}),
        ("qwen2", {"unfrozen_parameters": ["model.layers.2."], "optimizer": "sgd", "fused_kernels": False}),
    ],
    ids=["gpt2", "bf16", "lora", "plain sgd"],
)
def test_recomputing_and_offloading_change_no_bit(job, family, settings):
    write_model(
        job.model, family, **DROPOUTS.get(family, {}) | {"n_layer" if family == "gpt2" else "num_hidden_layers": 4}
    )
    settings = TEN_ADAMW_STEPS | {"micro_batch_size": 2, "global_batch_size": 5, "val_set_size": 3} | settings
    expected = job.train(**settings)
    assert "recomputes 0 of 4 blocks (chosen); no offload" in expected.stderr
    for memory in MEMORY_SETTINGS:
        run = job.train(**settings | memory)
        assert_identical_runs(run, expected)
        assert {file.name for file in run.output.iterdir()} == {file.name for file in expected.output.iterdir()}


def test_tensors_of_several_pieces_are_drawn_updated_and_saved_whole(job):
    tiny_config("gpt2", vocab_size=20_000, n_inner=19_000, n_layer=1).save_pretrained(job.model)
    settings = TEN_ADAMW_STEPS | {"reinit_weights": True, "max_steps": 2, "save_steps": 1}
    expected = job.train(**settings)
    offloaded = dict.fromkeys(OFFLOADS, True) | {"resume_from_checkpoint": expected.output / "checkpoint-1"}
    assert_identical_runs(job.train(**settings | offloaded), expected)


def test_evaluation_offloads_too(job):
    write_model(job.model, "llama")
    assert job.evaluate(offload_params=True, offload_dir=job.folder / "spill") == job.evaluate()
    assert (job.folder / "spill").is_dir()
    assert "Largest items" in job.run("evaluate", code=3, memory_limit="50MiB").stderr


def test_the_chosen_micro_batch_is_printed_and_recorded(job, drover):
    write_model(job.model, "llama")
    run = job.train(**TEN_ADAMW_STEPS, micro_batch_size=None, global_batch_size=6)
    assert "micro_batch_size 6 (chosen)" in run.stderr
    again = drover("train", run.output / "drover.yaml", "--output-dir", "again")
    assert "micro_batch_size 6;" in again.stderr
    assert_identical_runs(Run(job.folder / "again"), run)


def test_without_a_layout_the_plan_shards_only_as_far_as_it_must_and_says_why(job):
    write_config(job, LLAMA_1B)

    def layout(limit, **settings):
        chosen = job.plan("--nproc", 4, "--memory-limit", limit, **NO_DATA | settings)["layout"]
        sizes = {key: size for key, size in chosen.items() if key.startswith("dp_") or "parallel" in key}
        return {key: size for key, size in sizes.items() if size > 1}, chosen["zero_stage"]

    assert layout("30GiB") == ({"dp_replicate_size": 4}, 0)
    assert layout("16GiB") == ({"dp_shard_size": 4}, 1)
    assert layout("7GiB", sequence_len=512) == ({"dp_shard_size": 4}, 3)
    # Here sharding alone would have to recompute most blocks.
    assert layout("7GiB") == ({"tensor_parallel_size": 4}, 0)
    assert layout("14GiB", sequence_len=65536)[0].keys() & {"tensor_parallel_size", "context_parallel_size"}
    replicated = NO_DATA | NO_OFFLOAD | {"dp_replicate_size": 4}
    assert "`dp_shard_size: 4`" in job.run("plan", "--memory-limit", "7GiB", code=3, **replicated).stderr
    assert "a rank would need" in job.run("plan", "--nproc", 4, "--memory-limit", "7GiB", **NO_DATA).stdout


@pytest.mark.parametrize("layout", ["shard2", "tensor2", "context2", "pipeline2"])
def test_the_plan_is_within_a_tenth_of_the_measured_peak_on_several_ranks(job, layout):
    """The program's own pages vary by tens of MiB between systems, so a rank's tensors must be several times larger."""
    sizes = {"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 8, "vocab_size": 2000, "head_dim": 64}
    write_config(job, sizes)
    settings = {"datasets": job.dataset([{"input_ids": list(range(384))}] * 4), "sequence_len": 384, "threads": 1}
    settings |= {"reinit_weights": True, "micro_batch_size": 1, "global_batch_size": 2, "max_steps": 2}
    planned = job.plan(*flags(layout), **settings)["peak_memory_bytes"]
    measured = job.train(*flags(layout), **settings).column("peak_memory_bytes")[-1]
    assert measured <= planned <= 1.1 * measured


@pytest.mark.parametrize(
    ("sizes", "problem"),
    [
        ({"hidden_size": 2**30}, "a side may be at most 16777216"),
        ({"hidden_size": 2**24, "intermediate_size": 2**24, "num_hidden_layers": 9}, "over 10^15 parameters"),
    ],
)
def test_a_model_too_large_to_count_is_refused(job, sizes, problem):
    write_config(job, LLAMA_1B | sizes)
    assert re.search(rf"config.json: .*{re.escape(problem)}", job.run("plan", code=2, **NO_DATA).stderr)
