"""Mixtures of experts: the balancing loss, capacity, adapters, and the experts split over ranks."""

import json

import peft
import pytest
import torch
from experts import RowLoss, add_expert_adapter, write_expert_adapter
from layouts import flags
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    PACKED,
    SAMPLES,
    TEN_ADAMW_STEPS,
    TOLERANCE,
    Training,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    differences,
    each_kernel_form,
    from_adapter,
    logits,
    reference_training,
)
from test_layouts import assert_same_numbers
from tiny_models import (
    SAMPLES_PER_ROW,
    edit_json,
    edit_tensors,
    load_model,
    read_json,
    read_tensors,
    tiny_model,
    write_model,
)

each_family = pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])


@each_family
@each_kernel_form
@pytest.mark.parametrize("capacity_factor", [None, 0.75])
@pytest.mark.parametrize("recipe", [GRADIENT_STEP | PACKED, TEN_ADAMW_STEPS], ids=["packed_gradients", "adamw"])
def test_balancing_and_capacity_go_by_row(job, family, recipe, capacity_factor, fused):
    write_model(job.model, family)
    loss = RowLoss(SAMPLES_PER_ROW if "sample_packing" in recipe else 1, 0.3, capacity_factor)
    expected = reference_training(load_model(job.model), own_loss=loss, **recipe)
    actual = job.training(
        **recipe, router_aux_loss_coef=0.3, expert_capacity_factor=capacity_factor, fused_kernels=fused
    )
    assert_same_training(actual, expected)
    for step, metrics in zip(actual.steps, loss.metrics, strict=True):
        assert (step["expert_dropped"] > 0.1) == bool(capacity_factor)
        for field, value in metrics.items():
            assert step[field] == pytest.approx(value, rel=TOLERANCE), field


@pytest.mark.parametrize(("family", "changes"), [("mixtral", {}), ("qwen3_moe", {"norm_topk_prob": True})])
def test_the_models_own_balancing_loss_is_transformers_and_only_in_training(job, family, changes):
    write_model(job.model, family, output_router_logits=True, router_aux_loss_coef=0.4, **changes)
    model, row = load_model(job.model), SAMPLES[:1]
    output = model(**{name: torch.tensor([values]) for name, values in row[0].items()})
    actual = job.training(**GRADIENT_STEP, datasets=job.dataset(row))
    assert_same_training(actual, reference_training(model, row, **GRADIENT_STEP))
    assert actual.steps[0]["aux_loss"] == pytest.approx(output.aux_loss.item(), rel=TOLERANCE)
    evaluated = job.evaluate(datasets=job.dataset(row))["eval_loss"]
    assert evaluated == pytest.approx((output.loss - 0.4 * output.aux_loss).item(), rel=TOLERANCE)


@torch.no_grad()
def test_capacity_holds_in_evaluation_too(job):
    model = load_model(write_model(job.model, "mixtral"))
    expected = RowLoss(SAMPLES_PER_ROW, capacity_factor=0.5)(model, SAMPLES).item()
    assert job.evaluate(**PACKED, expert_capacity_factor=0.5)["eval_loss"] == pytest.approx(expected, rel=TOLERANCE)


@each_family
def test_each_expert_has_its_own_adapter(job, family):
    adapter = write_expert_adapter(job.folder / "adapter", write_model(job.model, family))
    model = load_model(job.model)
    tensors = add_expert_adapter(model, adapter)
    job.run("merge-lora", **from_adapter(adapter), output_dir="out")
    assert_equal(logits(load_model(job.folder / "out/merged")), logits(model))

    steps = reference_training(model, own_loss=RowLoss(1, 0.3), **GRADIENT_STEP).steps
    run = job.train(**GRADIENT_STEP | from_adapter(adapter), router_aux_loss_coef=0.3)
    start = read_tensors(adapter)
    assert_same_training(
        Training(run.metrics("loss"), differences(read_tensors(run.output), start)),
        Training(steps, differences(tensors, start)),
    )
    fresh = job.train(**FRESH_LORA, lora_dropout=0.1).output
    assert start.keys() < read_tensors(fresh).keys() and not any(".gate." in name for name in read_tensors(fresh))
    assert read_json(fresh / "adapter_config.json")["lora_dropout"] == 0


@each_family
def test_peft_loads_an_adapter_on_experts(job, family):
    write_model(job.model, family)
    adapter = job.train(**FRESH_LORA, lora_dropout=0.1, learning_rate=0.05, max_steps=3).output
    job.run("merge-lora", **from_adapter(adapter), output_dir="out")
    loaded = peft.PeftModel.from_pretrained(load_model(job.model), adapter)
    assert_equal(logits(loaded), logits(load_model(job.folder / "out/merged")))


def test_recomputing_and_offloading_change_no_bit_and_count_nothing_twice(job):
    write_model(job.model, "qwen3_moe")
    settings = TEN_ADAMW_STEPS | {"max_steps": 3, "router_aux_loss_coef": 0.3, "expert_capacity_factor": 1}
    expected = job.train(**settings)
    for setting in ("gradient_checkpointing", "activation_offloading"):
        run = job.train(**settings | {setting: True}, offload_params=True)
        assert_identical_runs(run, expected)
        assert run.column("expert_load") == expected.column("expert_load")


@pytest.mark.parametrize("layout", ["replicate2 expert2", "shard4 expert4", "shard4 expert2"])
def test_idle_experts_take_part_and_get_no_gradient(job, layout):
    """Token 1 goes to expert 0 and token 2 to expert 1, and each row has one of them."""
    write_model(job.model, "mixtral", num_local_experts=4, num_experts_per_tok=1, num_hidden_layers=1)
    embedding = torch.zeros(67, 60)
    embedding[1, 0] = embedding[2, 1] = 50
    router = "model.layers.0.block_sparse_moe.gate.weight"
    edit_tensors(job.model, {"model.embed_tokens.weight": embedding, router: torch.eye(4, 60)})
    settings = GRADIENT_STEP | {"global_batch_size": 2, "micro_batch_size": 1, "router_aux_loss_coef": 0.1}
    settings["datasets"] = job.dataset([{"input_ids": [token] * 6} for token in (1, 2)])
    run = job.train(*flags(layout), **settings)
    assert run.column("expert_load") == [[0.5, 0.5, 0, 0]]
    assert_same_numbers(run, job.train(**settings))
    changes = differences(read_tensors(run.output), read_tensors(job.model))
    assert {name.split(".")[5] for name, change in changes.items() if ".experts." in name and change.any()} == {
        "0",
        "1",
    }


def test_thousands_of_experts_stay_within_the_plan(job):
    job.model.mkdir()
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 40}
    config = sizes | {"model_type": "qwen3_moe", "vocab_size": 67, "moe_intermediate_size": 8}
    (job.model / "config.json").write_text(json.dumps(config))
    job.model = job.train(reinit_weights=True).output
    settings = FRESH_LORA | {"max_steps": 2, "save_steps": 1}
    assert job.train(**settings).column("peak_memory_bytes")[-1] <= job.plan(**settings)["peak_memory_bytes"]


def test_a_coefficient_that_the_model_would_not_use_is_noted(job):
    write_model(job.model, "mixtral")
    assert "the balancing loss weighs 0." in job.train(overrides_of_model_config={"router_aux_loss_coef": 0.5}).stderr


def test_experts_that_are_stacked_on_disk_train_as_separate_ones(job):
    write_model(job.model, "qwen3_moe")
    stacked = job.folder / "stacked"
    tiny_model("qwen3_moe").save_pretrained(stacked, save_original_format=False)
    assert "model.layers.0.mlp.experts.gate_up_proj" in read_tensors(stacked)
    for layout in ([], flags("tensor2 replicate2 expert2")):
        runs = [job.train(*layout, **GRADIENT_STEP, base_model=base) for base in (stacked, job.model)]
        assert_identical_runs(*runs)
    assert "gate_up_proj` has the shape" in job.refusal(
        base_model=stacked, overrides_of_model_config={"moe_intermediate_size": 20}
    )


def test_flops_count_the_active_experts(job):
    def flops(**changes):
        job.model = write_model(job.new_path("model"), "mixtral", **changes)
        (step,) = job.train().metrics("loss")
        return step["tflops_per_device"] * 1e12 * step["step_time"] / step["tokens"]

    usual, blocks = flops(), 2
    assert flops(num_experts_per_tok=3) - usual == pytest.approx(blocks * 6 * 3 * 60 * 76)
    assert flops(num_local_experts=6) - usual == pytest.approx(blocks * 6 * 60)


def test_expert_ranks_are_carved_from_the_data_ranks(job):
    write_model(job.model, "mixtral")
    layout = json.loads(job.run("plan", "--json", expert_parallel_size=4, tensor_parallel_size=2).stdout)["layout"]
    assert (layout["nproc"], layout["expert_parallel_size"], layout["global_batch_size"]) == (8, 4, 4 * 6)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"expert_parallel_size": 6}, "a block has 5 experts"),
        ({"expert_parallel_size": 3}, "takes a multiple of 3 ranks, and the job has 4"),
        ({"expert_parallel_size": 3, "dp_shard_size": 2, "dp_replicate_size": 2}, "does not divide the 4"),
    ],
)
def test_an_impossible_split_of_experts_lists_those_that_work(job, settings, problem):
    write_model(job.model, "mixtral")
    message = job.run("plan", "--nproc", 4, code=2, **settings).stderr
    assert problem in message and "expert_parallel_size: " in message.split("nearest layouts")[1]


@pytest.mark.parametrize("key", ["router_aux_loss_coef", "expert_capacity_factor", "expert_parallel_size"])
def test_a_dense_model_refuses_the_experts_settings(job, key):
    write_model(job.model, "llama")
    assert f"`{key}` is for experts, and this llama model has none" in job.refusal(**{key: 2})


@pytest.mark.parametrize(
    "change", [{"num_experts_per_tok": 6}, {"router_jitter_noise": 0.1}, {"num_local_experts": 10**6}]
)
def test_a_bad_router_is_refused_by_name(job, change):
    edit_json(write_model(job.model, "mixtral") / "config.json", **change)
    assert f"`{next(iter(change))}` is " in job.refusal()
