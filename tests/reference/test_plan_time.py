"""The plan's FLOPs and estimated time, and the layouts that it chooses by them."""

import pytest
from test_plan import LLAMA_1B, LLAMA_70B, NO_DATA, write_config
from tiny_models import write_model

AXES = ("tensor_parallel_size", "context_parallel_size", "pipeline_parallel_size")
LARGE = NO_DATA | {"bf16": "auto", "sequence_len": 8192, "micro_batch_size": None}


def data_ranks(plan):
    return plan["layout"]["dp_replicate_size"] * plan["layout"]["dp_shard_size"]


def test_a_memory_limit_does_not_enlarge_the_named_gpu(job):
    write_config(job, LLAMA_70B)
    plan = job.plan("--gpu", "h100", "--nproc", 8, "--nnodes", 8, **LARGE, memory_limit="200GiB")
    assert plan["peak_memory_bytes"] <= plan["memory_limit_bytes"] <= 80 * 2**30


@pytest.mark.parametrize("written", [{}, {"zero_stage": 3}, {"tensor_parallel_size": 2}])
def test_no_rank_idles_where_a_layout_without_that_fits(job, written):
    write_config(job, LLAMA_70B)
    plan = job.plan("--gpu", "h100", "--nproc", 8, "--nnodes", 512, **LARGE | written, global_batch_size=512)
    assert plan["fits"] and data_ranks(plan) <= 512 and plan["layout"] == plan["layout"] | written
    assert 0.1 < plan["flops_per_step"] / plan["estimated_seconds"] / 4096 / 989e12 < 0.65


def test_idle_ranks_that_the_config_asks_for_are_named(job):
    write_config(job, LLAMA_1B)
    settings = NO_DATA | {"dp_replicate_size": 4, "dp_shard_size": 1, "global_batch_size": 3}
    assert "1 rank would have no sequence" in job.run("plan", "--gpu", "h100", **settings).stdout


def test_ranks_beyond_the_batch_split_its_sequences(job):
    write_model(job.model, "llama")
    alone, run = job.train(global_batch_size=1), job.train("--nproc", 2, global_batch_size=1)
    assert "a step has too few sequences for 2 data-parallel ranks" in run.stderr
    assert run.column("loss") == pytest.approx(alone.column("loss"), rel=1e-5)


def test_qat_is_never_given_tensor_parallelism(job):
    write_config(job, LLAMA_1B)
    plan = job.plan("--gpu", "h100", "--nproc", 8, **NO_DATA, global_batch_size=1, qat={"weight_dtype": "int4"})
    assert plan["layout"]["tensor_parallel_size"] == 1 == data_ranks(plan)


def test_the_flops_are_those_that_a_step_reports(job):
    write_model(job.model, "llama")
    settings = {
        "datasets": job.dataset([{"input_ids": [*range(3, 23)], "labels": [*range(3, 23)]}] * 4),
        "global_batch_size": 4,
    }
    (step,) = job.train(**settings, max_steps=1).metrics("loss")
    assert job.plan(**settings)["flops_per_step"] == pytest.approx(
        1e12 * step["tflops_per_device"] * step["step_time"], rel=1e-3
    )


def test_the_estimate_follows_bubbles_recomputing_and_the_network(job):
    write_config(job, LLAMA_1B)

    def seconds(*machine, **settings):
        return job.plan("--gpu", "h100", *machine, **NO_DATA | {"global_batch_size": 8} | settings)["estimated_seconds"]

    alone = seconds()
    assert 1.2 < seconds(gradient_checkpointing=True) / alone < 1.4
    plain, interleaved = (seconds(pipeline_parallel_size=4, virtual_pipeline_size=laps) for laps in (1, 2))
    assert alone / 4 < interleaved < plain == pytest.approx(alone * 11 / 32, rel=0.15)
    sharded = {"dp_shard_size": 8}
    narrow = seconds("--nproc", 1, "--nnodes", 8, **sharded, reduce_dtype="bf16")
    assert seconds("--nproc", 8, **sharded) < narrow < seconds("--nproc", 1, "--nnodes", 8, **sharded)


def test_a_named_gpu_sets_the_device_and_its_memory(job):
    write_config(job, LLAMA_1B)
    plan = job.plan("--gpu", "RTX4090", **NO_DATA | {"bf16": "auto"})
    assert (plan["layout"]["device"], plan["layout"]["precision"], plan["memory_limit_bytes"]) == (
        "cuda",
        "bf16",
        23 * 2**30,
    )
    assert "rtx4090" in plan["estimate_assumes"]
    assert job.plan("--gpu", "t4", **NO_DATA | {"bf16": "auto"})["layout"]["precision"] == "fp32"
    assert "Use one of h100-pcie, h100," in job.run("plan", "--gpu", "h1000", code=2, **NO_DATA).stderr
    assert (
        "`fp8` does not suit the a100-80gb" in job.run("plan", "--gpu", "a100-80gb", code=2, **NO_DATA, fp8=True).stderr
    )


def test_without_a_limit_or_a_speed_the_plan_claims_neither(job):
    write_config(job, LLAMA_1B)
    text = job.run("plan", "--device", "cuda", "--nproc", 2, **NO_DATA).stdout
    assert "fits" not in text.lower() and "name the GPU with --gpu" in text
    assert job.plan("--device", "cuda", **NO_DATA)["estimated_seconds"] is None
