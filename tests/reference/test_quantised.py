"""QLoRA against PEFT on the weights that bitsandbytes gives, and 8-bit AdamW against plain PyTorch."""

import shutil

import pytest
import torch
from alignment import REWARDS, prompts, write_policy
from bitsandbytes import functional
from experts import write_expert_adapter
from layouts import flags
from nf4 import plain_nf4
from parity import (
    FRESH_LORA,
    GRADIENT_STEP,
    SAMPLES,
    TEN_ADAMW_STEPS,
    assert_equal,
    assert_identical,
    assert_identical_runs,
    assert_same_training,
    differences,
    each_kernel_form,
    from_adapter,
    reference_optimizer,
    reference_training,
)
from safetensors.torch import load_file
from tiny_models import edit_tensors, load_model, read_tensors, trainable, write_adapter, write_model

# The MLP's matrices then have more than one group of scales, and no row is whole blocks.
WIDE = {"intermediate_size": 301}
OFFLOADED = dict.fromkeys(("offload_params", "offload_optimizer", "gradient_checkpointing"), True)


def through_nf4(weight):
    """Its fp32 CPU kernel finds the scales' codes in a coarse table. Given fp64, it takes the nearest, as on a GPU."""
    codes, state = functional.quantize_4bit(weight, quant_type="nf4", compress_statistics=True)
    scales = functional.quantize_4bit(weight, quant_type="nf4")[1].absmax - state.offset
    nearest = torch.ops.bitsandbytes.quantize_blockwise(scales.double(), state.state2.code, 256)[0]
    coarse, state.absmax = state.state2.code[state.absmax.long()], nearest
    assert (coarse != state.state2.code[nearest.long()]).float().mean() < 0.05
    return functional.dequantize_4bit(codes, state)


@pytest.mark.parametrize("shape", [(301, 60), (192, 128)])
def test_the_gpu_kits_nf4_is_that_of_bitsandbytes(shape):
    weight = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    assert_equal({"weight": plain_nf4(weight)}, {"weight": through_nf4(weight)}, 1e-6)


def through_int8(weight):
    codes, scales, _ = functional.int8_vectorwise_quant(weight.half())
    return functional.int8_vectorwise_dequant(codes, scales)


def rounded_copy(job, rounding, kept=()):
    """The model with the weights that its linear layers have after `rounding`."""
    folder = shutil.copytree(job.model, job.folder / "rounded")
    changes = {}
    for name, weight in read_tensors(folder).items():
        if weight.ndim == 2 and (".layers." in name or ".h." in name) and not any(part in name for part in kept):
            is_conv1d = ".c_" in name
            changes[name] = rounding(weight.T.contiguous()).T.contiguous() if is_conv1d else rounding(weight)
    edit_tensors(folder, changes)
    return folder


@each_kernel_form
@pytest.mark.parametrize(("family", "changes"), [("llama", WIDE), ("gpt2", {}), ("falcon_grouped", {})])
def test_nf4_has_the_values_of_bitsandbytes(job, family, changes, fused):
    write_model(job.model, family, **changes)
    adapter = write_adapter(job.folder / "adapter", job.model)
    expected = reference_training(load_model(rounded_copy(job, through_nf4), adapter), **GRADIENT_STEP)
    settings = GRADIENT_STEP | from_adapter(adapter) | {"adapter": "qlora", "fused_kernels": fused}
    assert_same_training(job.training(**settings), expected, 1e-5)


@each_kernel_form
def test_8_bits_have_the_values_of_bitsandbytes_and_spare_what_is_trained(job, fused):
    write_model(job.model, "qwen2")
    edit_tensors(job.model, {name: tensor.half().float() for name, tensor in read_tensors(job.model).items()})
    adapter = write_adapter(job.folder / "adapter", job.model, target_modules=["q_proj"], modules_to_save=["k_proj"])
    expected = reference_training(load_model(rounded_copy(job, through_int8, ["k_proj"]), adapter), **GRADIENT_STEP)
    actual = job.training(**GRADIENT_STEP, **from_adapter(adapter), load_in_8bit=True, fused_kernels=fused)
    assert_same_training(actual, expected, 1e-5)


def test_experts_are_quantised_and_their_router_is_not(job):
    write_model(job.model, "mixtral")
    settings = from_adapter(write_expert_adapter(job.folder / "adapter", job.model))
    expected = job.evaluate(**settings, base_model=rounded_copy(job, through_nf4, [".gate."]))
    assert job.evaluate(**settings, load_in_4bit=True) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("key", ["load_in_4bit", "load_in_8bit"])
def test_a_quantised_base_has_the_same_values_on_any_layout(job, key):
    write_model(job.model, "llama", **WIDE)
    adapter = write_adapter(job.folder / "adapter", job.model)
    settings = GRADIENT_STEP | from_adapter(adapter) | {key: True, "global_batch_size": 6, "threads": 1}
    alone = job.train(**settings)
    for layout in ("shard3", "tensor3", "shard2 tensor2", "pipeline2"):
        assert_equal(read_tensors(job.train(*flags(layout), **settings).output), read_tensors(alone.output), 1e-5)
    assert_identical_runs(job.train(**settings | OFFLOADED), alone)


def test_qlora_resumes_as_itself_and_merges_into_the_original_weights(job):
    write_model(job.model, "llama")
    settings = TEN_ADAMW_STEPS | FRESH_LORA | {"adapter": "qlora", "save_steps": 5, "bf16": True}
    whole = job.train(**settings)
    resume = {"resume_from_checkpoint": whole.output / "checkpoint-5"}
    assert_identical_runs(job.train(**settings | resume), whole)
    assert "the base model's weights changed" in job.refusal(**settings | resume | {"adapter": "lora"})
    job.run("merge-lora", **settings, output_dir=whole.output)
    expected = load_model(job.model, whole.output).merge_and_unload().state_dict()
    assert_equal(load_model(whole.output / "merged").state_dict(), expected, 1e-6)


def test_the_reference_of_a_rollout_shares_the_quantised_base(job):
    write_policy(job.model)
    trl = {"rewards": REWARDS, "beta": 0.1, "num_generations": 3, "max_completion_length": 6}
    settings = FRESH_LORA | {"adapter": "qlora", "rl": "grpo", "trl": trl, "datasets": job.dataset(prompts(2))}
    (reference,) = job.plan(**settings)["other_models"]
    assert reference["shared_parameters"] == reference["parameters"]
    assert job.train(**settings).column("kl") == [pytest.approx(0, abs=1e-10)]


def test_a_weight_that_is_not_finite_is_not_hidden_by_its_code(job):
    write_model(job.model, "llama")
    name = "model.layers.1.mlp.up_proj.weight"
    edit_tensors(job.model, {name: read_tensors(job.model)[name].index_fill(1, torch.tensor(3), torch.nan)})
    assert f"`{name}` has weights that are not finite" in job.refusal(adapter="qlora")


def blocks(moment):
    return torch.nn.functional.pad(moment, (0, -moment.shape[1] % 32)).unflatten(1, (-1, 32))


def rounded_moment(moment, steps, power):
    scales = blocks(moment).abs().amax(2, keepdim=True).clamp_min(1e-37)
    codes = ((blocks(moment).abs() / scales) ** (1 / power) * steps).round()
    if power == 4:
        codes = codes.maximum(blocks(moment) > 0)
    return ((codes / steps) ** power * scales).flatten(1)[:, : moment.shape[1]].copysign(moment)


def round_moments(optimizer, *_):
    for parameter, state in optimizer.state.items():
        if parameter.ndim == 2:
            state["exp_avg"] = rounded_moment(state["exp_avg"], 127, 2)
            state["exp_avg_sq"] = rounded_moment(state["exp_avg_sq"], 255, 4)


@each_kernel_form
def test_8_bit_adamw_is_adamw_with_rounded_moments(job, fused):
    write_model(job.model, "qwen2")
    model, settings = load_model(job.model), TEN_ADAMW_STEPS | {"max_steps": 4, "warmup_steps": None}
    optimizer = reference_optimizer(list(trainable(model).values()), settings)
    optimizer.register_step_post_hook(round_moments)
    expected = reference_training(model, own_optimizer=optimizer, **settings | {"warmup_steps": 0})
    actual = job.training(**settings | {"optimizer": "adamw_bnb_8bit"}, fused_kernels=fused)
    # Rounding decides a few codes the other way. Unrounded moments would be several times as far off.
    assert_same_training(actual, expected, 5e-4)
    with pytest.raises(AssertionError):
        assert_equal(job.training(**settings).changes, expected.changes, 2e-3)


def test_8_bit_moments_resume_exactly_and_on_any_layout(job):
    write_model(job.model, "llama", head_dim=32, intermediate_size=128)
    settings = TEN_ADAMW_STEPS | {"optimizer": "adamw_8bit", "max_steps": 3, "warmup_steps": None, "save_steps": 1}
    settings |= {"global_batch_size": 6, "threads": 1, "datasets": job.dataset(SAMPLES)}
    whole = job.train(**settings)
    resume = {"resume_from_checkpoint": whole.output / "checkpoint-2"}
    last = "checkpoint-3/optimizer.safetensors"
    expected = load_file(whole.output / last)
    assert expected["model.embed_tokens.weight.exp_avg_codes"].dtype == torch.uint8
    resumed = job.train(**settings | resume | OFFLOADED)
    assert_identical_runs(resumed, whole)
    assert_identical(load_file(resumed.output / last), expected)

    for layout in ("shard3", "shard2 tensor2"):
        run = job.train(*flags(layout), **settings | resume)
        actual = load_file(run.output / last)
        codes = {name for name in expected if name.endswith("codes")}
        assert max((actual[name].int() - expected[name].int()).abs().max() for name in codes) <= 1
        assert_equal(*({name: state[name] for name in state.keys() - codes} for state in (actual, expected)), 1e-5)
        start = read_tensors(job.model)
        assert_equal(*(differences(read_tensors(each.output), start) for each in (run, whole)))
    assert "cuts through the blocks" in job.train("--nproc=3", code=2, tensor_parallel_size=3, **settings).stderr


def test_a_4_bit_optimizer_gets_8_bits_and_a_note(job):
    result = job.run("config", optimizer="adamw_torch_4bit")
    assert "keeps its moments in 8 bits" in result.stderr and "adamw_8bit" in result.stdout
