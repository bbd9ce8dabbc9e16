"""Every objective gives the numbers of one rank on any layout, and resumes exactly."""

import sys

import pytest
from alignment import (
    REWARDS,
    assert_same_figures,
    completions,
    labelled,
    pairs,
    prompts,
    write_policy,
    write_scorer,
)
from layouts import flags
from parity import FRESH_LORA, assert_equal, assert_identical, assert_identical_runs, differences
from tiny_models import read_tensors

TOLERANCE = 1e-4
TIMED = {"step_time", "tokens_per_sec", "tflops_per_device", "peak_memory_bytes", "expert_load"}
ROLLOUTS = {"rewards": REWARDS, "max_completion_length": 9, "log_completions": True, "beta": 0.1, "num_iterations": 2}
PREFERENCES = ["dpo", "ipo", "simpo", "orpo", "kto", "reward_model"]
OFFLOADED = dict.fromkeys(("offload_params", "offload_optimizer", "activation_offloading"), True)
LAYOUTS = {objective: ["shard2 tensor2", "pipeline2 context2"] for objective in PREFERENCES}
LAYOUTS["dpo"] = ["shard3", "tensor3", "pipeline3", "context3", "replicate2 pipeline2", "tensor2 sequence1"]
LAYOUTS["grpo"] = LAYOUTS["ppo"] = ["shard3", "tensor3", "pipeline3", "shard2 zero1 tensor2"]
LAYOUTS["ppo with lora"] = ["shard2 pipeline2", "replicate2 tensor2 sequence1"]
LAYOUTS["grpo with convolutions"] = ["tensor3", "shard2 pipeline2"]
LAYOUTS["grpo with experts"] = ["shard3 expert3", "pipeline2 replicate2 expert2"]
LAYOUTS["dpo with several losses"] = LAYOUTS["grpo with sequence ratios"] = ["shard2 tensor2", "pipeline2"]


def settings_for(job, objective):
    """Seven records make a short last step, which leaves some ranks without a row."""
    rl = objective.split()[0]
    family = "mixtral" if "experts" in objective else "lfm2" if "convolutions" in objective else "llama"
    tokenizer = write_policy(job.model, family, num_hidden_layers=3, intermediate_size=77)
    records = {"kto": labelled, "grpo": prompts, "ppo": prompts}.get(rl, pairs)(7)
    settings = {"datasets": job.dataset(records), "test_datasets": job.dataset(records[2:]), "threads": 1}
    settings |= {"optimizer": "sgd", "learning_rate": 0.05, "max_steps": 3, "save_steps": 1}
    settings |= {"global_batch_size": 6, "micro_batch_size": 2, "curriculum_sampling": False}
    settings |= {"reward_model": True} if rl == "reward_model" else {"rl": rl}
    if rl == "grpo":
        settings["trl"] = ROLLOUTS | {"num_generations": 3}
    if rl == "ppo":
        rewards = [{"model": write_scorer(job.folder / "scorer", job.model, tokenizer)}, *REWARDS]
        texts = job.dataset([{"text": pair["chosen"]} for pair in pairs(5)], type="completion")
        settings["trl"] = ROLLOUTS | {"rewards": rewards, "num_mini_batches": 2, "ptx_datasets": texts, "ptx_coef": 0.2}
        settings["datasets"] = job.dataset(prompts(8))
    if "sequence" in objective:
        settings["trl"] |= {"importance_sampling_level": "sequence", "epsilon": 0.01}
    if "several" in objective:
        settings |= {"dpo_loss_type": ["aot", "aot_unpaired", "apo_zero", "sft"], "dpo_loss_weights": [1, 2, 3, 0.5]}
    if "experts" in objective:
        settings["router_aux_loss_coef"] = 0.1
    return settings | (FRESH_LORA if "lora" in objective else {})


def figures(run):
    lines = run.metrics("loss") + run.metrics("eval_loss")
    return [{field: value for field, value in line.items() if field not in TIMED} for line in lines]


def trained_tensors(run, step):
    checkpoint = run.output / f"checkpoint-{step}"
    critic = {f"value.{name}": tensor for name, tensor in read_tensors(checkpoint / "value").items()}
    return read_tensors(checkpoint) | critic


@pytest.mark.parametrize("objective", LAYOUTS)
def test_layouts_give_the_numbers_of_one_rank(job, objective):
    settings = settings_for(job, objective)
    alone = job.train(**settings)
    start = trained_tensors(job.train(**settings | {"max_steps": 1, "learning_rate": 0}), 1)
    for layout in LAYOUTS[objective]:
        run = job.train(*flags(layout), **settings)
        if "trl" in settings:
            assert [line["completion_ids"] for line in completions(run)] == [
                line["completion_ids"] for line in completions(alone)
            ], layout
        assert_same_figures(figures(run), figures(alone), TOLERANCE)
        changes = [differences(trained_tensors(each, 3), start) for each in (run, alone)]
        assert_equal(*changes, TOLERANCE)


@pytest.mark.parametrize(
    "objective", [*PREFERENCES, "dpo with several losses", "grpo", "grpo with sequence ratios", "ppo", "ppo with lora"]
)
def test_a_resumed_run_has_the_same_bits(job, objective):
    settings = settings_for(job, objective) | {"optimizer": "adamw", "learning_rate": 1e-3, "bf16": True}
    layout = flags("shard2") if "trl" in settings else []
    whole = job.train(*layout, **settings)
    resumed = job.train(*layout, **settings, resume_from_checkpoint=whole.output / "checkpoint-1")
    assert_identical_runs(resumed, whole)
    assert figures(resumed) == figures(whole)
    assert_identical(trained_tensors(resumed, 3), trained_tensors(whole, 3))
    assert "trl" not in settings or completions(resumed) == completions(whole)


@pytest.mark.parametrize("objective", ["dpo", "ppo", "ppo with lora"])
def test_offloading_and_recomputing_change_no_bit(job, objective):
    settings = settings_for(job, objective) | {"optimizer": "adamw", "learning_rate": 1e-3}
    plain, lean = job.train(**settings), job.train(**settings | OFFLOADED, gradient_checkpointing=True)
    assert figures(lean) == figures(plain)
    assert_identical(trained_tensors(lean, 3), trained_tensors(plain, 3))


def test_ppo_resumes_on_another_layout_and_only_with_its_own_models(job):
    settings = settings_for(job, "ppo")
    whole = job.train(*flags("shard2"), **settings)
    settings["resume_from_checkpoint"] = whole.output / "checkpoint-1"
    assert_same_figures(figures(job.train(*flags("pipeline2"), **settings)), figures(whole), TOLERANCE)
    assert "the objective" in job.refusal(**settings | {"rl": "grpo", "trl": ROLLOUTS | {"num_generations": 2}})
    write_policy(job.folder / "deeper", num_hidden_layers=4)
    other = settings["trl"] | {"value_model": job.folder / "deeper"}
    assert "the value model changed" in job.refusal(**settings | {"trl": other})


def test_a_reward_that_fails_on_one_rank_saves_on_all(job):
    settings = settings_for(job, "grpo") | {"curriculum_sampling": True, "save_steps": None}
    records = job.dataset([row | {"worth": "none" if index == 3 else 1} for index, row in enumerate(prompts(6))])
    judge = "import json, sys\nfor line in sys.stdin: print(json.loads(line)['worth'], flush=True)"
    settings["trl"] |= {"rewards": [{"command": [sys.executable, "-c", judge]}]}
    run = job.train(*flags("shard2"), code=1, **settings | {"datasets": records})
    assert "data.jsonl:4" in run.stderr
    assert run.checkpoints() == [1]


def test_an_interleaved_pipeline_generates_and_trains_as_one_rank(job):
    settings = settings_for(job, "grpo with lora")
    write_policy(job.model, "llama", num_hidden_layers=5)
    alone, run = job.train(**settings), job.train(*flags("pipeline2 virtual2"), **settings)
    assert [line["completion_ids"] for line in completions(run)] == [
        line["completion_ids"] for line in completions(alone)
    ]
    assert_equal(read_tensors(run.output), read_tensors(alone.output), TOLERANCE)


@pytest.mark.parametrize("objective", ["grpo with lora", "grpo with convolutions"])
def test_sequences_that_replace_finished_ones_are_sampled_alike(job, objective):
    """The batch holds them all, or less than a group, or one group and part of the next."""
    settings = settings_for(job, objective) | {"global_batch_size": 18, "max_steps": 2}
    settings["trl"] |= {"max_completion_length": 40, "temperature": 3}

    def sampled(size, merges):
        run = job.train(**settings | {"trl": settings["trl"] | {"rollout_batch_size": size, "merge_lora": merges}})
        return [line["completion_ids"] for line in completions(run)], run.column("entropy")

    ids, entropies = sampled(18, False)
    assert len({len(reply) for reply in ids}) > 1
    for size in (2, 4):
        assert sampled(size, True) == (ids, pytest.approx(entropies, rel=TOLERANCE))
