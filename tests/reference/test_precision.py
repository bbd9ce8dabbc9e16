"""fp16 with its loss scale, and fp8 products, against PyTorch."""

import json

import pytest
import test_alignment_layouts as alignment_layouts
import torch
from layouts import flags
from parity import (
    GRADIENT_STEP,
    PACKED,
    SAMPLES,
    TEN_ADAMW_STEPS,
    Run,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    reference_training,
)
from tiny_models import load_model, read_tensors, write_model

FP16 = {"fp16": True, "bf16": None}


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "mixtral"])
def test_fp16_gradients_are_close_to_fp32s(job, family):
    write_model(job.model, family)
    settings = GRADIENT_STEP | PACKED | ({"router_aux_loss_coef": 1.0} if family == "mixtral" else {})
    actual = job.training(**settings | FP16)
    assert_same_training(actual, job.training(**settings), 0.02)
    assert actual.steps[0]["loss_scale"] == 65536


@pytest.mark.parametrize("objective", ["dpo", "reward_model", "grpo", "ppo"])
def test_every_objective_undoes_the_scale(job, objective):
    settings = alignment_layouts.settings_for(job, objective) | {
        "max_steps": 12,
        "learning_rate": 0,
        "save_steps": None,
    }
    ours, exact = (job.train(**settings | more).column("grad_norm") for more in (FP16, {}))
    assert ours[-1] == pytest.approx(exact[-1], rel=0.02)


def overflowing(job):
    """Every step has the same sample, and a z-loss whose gradient is past fp16's range at first."""
    write_model(job.model, "llama")
    settings = TEN_ADAMW_STEPS | {"lr_scheduler": "constant", "warmup_steps": None, "learning_rate": 1e-4}
    return settings | {"datasets": job.dataset(SAMPLES[:1]), "z_loss": 100}


@pytest.mark.parametrize("layout", ["replicate1", "shard2 pipeline2"])
def test_an_overflow_skips_the_update_and_halves_the_scale(job, layout):
    settings = overflowing(job)
    run = job.train(*flags(layout), **settings | FP16, save_steps=1)
    skipped = run.column("grad_norm").count(None)
    assert 0 < skipped < 8 and run.stderr.count("is skipped") == skipped
    assert run.column("loss_scale") == [65536 / 2 ** min(step, skipped) for step in range(1, 11)]
    before = read_tensors(job.model)
    changes = [
        {name: tensor - before[name] for name, tensor in read_tensors(each.output).items()}
        for each in (run, job.train(**settings | {"max_steps": 10 - skipped}))
    ]
    assert_equal(*changes, 0.03)  # So AdamW has not counted the skipped ones.
    assert_identical_runs(
        job.train(*flags(layout), **settings | FP16, resume_from_checkpoint=run.output / "checkpoint-1"), run
    )


def test_a_loss_that_no_scale_mends_ends_the_run(job):
    model = load_model(write_model(job.model, "llama"))
    model.model.layers[0].mlp.up_proj.weight.data *= 1e6
    model.save_pretrained(job.model)
    assert "Step 17 is not finite" in job.train(**FP16, max_steps=30, output_dir="out", code=1).stderr
    (checkpoint,) = Run(job.folder / "out").checkpoints()
    assert json.loads((job.folder / f"out/checkpoint-{checkpoint}/loss_scale.json").read_text())["scale"] == 1


def rounded(x, kind):
    scale = x.abs().max() / torch.finfo(kind).max
    return (x / scale).to(kind).float() * scale


class Fp8Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return rounded(x, torch.float8_e4m3fn) @ rounded(weight, torch.float8_e4m3fn).T

    @staticmethod
    def backward(context, gradient):
        x, weight = (rounded(saved, torch.float8_e4m3fn) for saved in context.saved_tensors)
        gradient = rounded(gradient, torch.float8_e5m2)
        return gradient @ weight, gradient.flatten(0, 1).T @ x.flatten(0, 1)


def test_fp8_equals_pytorchs_rounding_of_each_operand(job):
    """Phi-3 stores as one the matrices that Drover multiplies as one, so both have the same scales."""
    model = load_model(write_model(job.model, "phi3", num_hidden_layers=1))
    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            module.forward = lambda x, weight=module.weight: Fp8Product.apply(x, weight)
    expected = reference_training(model, SAMPLES[:1], **GRADIENT_STEP)
    settings = GRADIENT_STEP | {"datasets": job.dataset(SAMPLES[:1])}
    assert_same_training(job.training(**settings, fp8=True), expected, 2e-3)
    with pytest.raises(AssertionError):
        assert_same_training(job.training(**settings), expected, 2e-2)
