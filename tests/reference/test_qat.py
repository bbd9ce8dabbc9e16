"""Quantisation-aware training against PyTorch, with torchao's values and gradients that pass straight through."""

from functools import partial

import pytest
import torch
from layouts import flags
from parity import (
    GRADIENT_STEP,
    SAMPLES,
    TEN_ADAMW_STEPS,
    assert_equal,
    assert_identical_runs,
    assert_same_training,
    differences,
    reference_evaluation,
    reference_training,
)
from tiny_models import edit_tensors, load_model, read_tensors, write_model
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from torchao.quantization.qat.fake_quantize_config import Int4WeightFakeQuantizeConfig, IntxFakeQuantizeConfig
from torchao.quantization.qat.fake_quantizer import FakeQuantizerBase

WHOLE_GROUPS = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}


def nvfp4(x):
    return NVFP4Tensor.to_nvfp4(x, per_tensor_scale=per_tensor_amax_to_scale(x.abs().max())).dequantize(x.dtype)


def mxfp4(x):
    return MXTensor.to_mx(x, torch.float4_e2m1fn_x2, 32, ScaleCalculationMode.RCEIL).dequantize(x.dtype)


def int4(x, group=32):
    return FakeQuantizerBase.from_config(Int4WeightFakeQuantizeConfig(group, torch.bfloat16))(x)


def int8(x):
    return FakeQuantizerBase.from_config(IntxFakeQuantizeConfig(torch.int8, "per_token", is_symmetric=False))(x)


ROUNDINGS = {"int4": int4, "int8": int8, "nvfp4": nvfp4, "mxfp4": mxfp4}


def straight_through(rounding, x):
    return rounding(x.detach()) + (x - x.detach())


def with_rounding(model, of_weights, of_inputs=None):
    def forward(layer, x):
        x = straight_through(of_inputs, x) if of_inputs else x
        return torch.nn.functional.linear(x, straight_through(of_weights, layer.weight), layer.bias)

    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.forward = partial(forward, layer)
    return model


class TokenRounding:
    """Rounds token by token, and knows whether an error in the last bits could have changed a code."""

    def __init__(self, rounding):
        self.rounding = rounding
        self.is_clear = True

    def __call__(self, x):
        rows = x.flatten(0, -2)
        largest = rows.abs().amax(1, keepdim=True)
        nudge = 1e-6 * largest * torch.randn(rows.shape, generator=torch.Generator().manual_seed(0)).sign()
        rounded, *near = (
            torch.cat([self.rounding(row) for row in each.split(1)]) for each in (rows, rows + nudge, rows - nudge)
        )
        self.is_clear &= all(((each - rounded).abs() < 1e-4 * largest).all() for each in near)
        return rounded.view_as(x)


@pytest.mark.parametrize(
    ("family", "qat", "rounding"),
    [
        ("llama", {"weight_dtype": "int4"}, int4),
        ("phi3", {"weight_dtype": "int4", "group_size": 8}, partial(int4, group=8)),
        ("qwen2", {"weight_dtype": "nvfp4", "group_size": 16}, nvfp4),
        ("qwen2", {"weight_dtype": "mxfp4"}, mxfp4),
    ],
)
def test_weights_have_the_values_of_torchao(job, family, qat, rounding):
    write_model(job.model, family, **WHOLE_GROUPS, partial_rotary_factor=0.5 if family == "phi3" else 1)
    assert job.evaluate(qat=qat) == reference_evaluation(with_rounding(load_model(job.model), rounding))
    expected = reference_training(with_rounding(load_model(job.model), rounding), **GRADIENT_STEP)
    assert_same_training(job.training(**GRADIENT_STEP, qat=qat), expected, 1e-5)


@pytest.mark.parametrize(("weights", "inputs"), [("int4", "int8"), ("nvfp4", "nvfp4"), ("mxfp4", "mxfp4")])
def test_inputs_have_the_values_of_torchao(job, weights, inputs):
    """A value on the border of two codes may get either, so this takes the first sample that has none."""
    write_model(job.model, "qwen2", **WHOLE_GROUPS, num_hidden_layers=1)
    for sample in SAMPLES:
        ids, rounding = sample["input_ids"][:4], TokenRounding(ROUNDINGS[inputs])
        samples = [{"input_ids": ids, "labels": ids}]
        model = with_rounding(load_model(job.model), ROUNDINGS[weights], rounding)
        expected = reference_training(model, samples, **GRADIENT_STEP)
        if rounding.is_clear:
            break
    assert rounding.is_clear
    qat = {"weight_dtype": weights, "activation_dtype": inputs}
    assert_same_training(job.training(**GRADIENT_STEP, qat=qat, datasets=job.dataset(samples)), expected)


def test_rounding_starts_late_and_resumes_exactly(job):
    write_model(job.model, "llama", **WHOLE_GROUPS)
    settings = TEN_ADAMW_STEPS | {"max_steps": 4, "save_steps": 1, "val_set_size": 3, "eval_steps": 1}
    plain = job.train(**settings)
    settings["qat"] = {"weight_dtype": "int4", "activation_dtype": "int8", "fake_quant_after_n_steps": 2}
    whole = job.train(**settings)
    for field in ("loss", "eval_loss"):
        assert whole.column(field)[:2] == pytest.approx(plain.column(field)[:2], rel=1e-5)
        assert whole.column(field)[2] != pytest.approx(plain.column(field)[2], rel=1e-4)
    for step in (2, 3):
        assert_identical_runs(job.train(**settings, resume_from_checkpoint=whole.output / f"checkpoint-{step}"), whole)
    best = job.train(**settings | {"save_steps": None, "save_strategy": "best", "learning_rate": 0})
    assert best.checkpoints()[0] == 3
    assert "fake quantisation never starts" in job.train(qat=settings["qat"]).stderr


def test_experts_are_rounded_alike_on_any_layout(job):
    write_model(job.model, "mixtral", **WHOLE_GROUPS)
    settings = GRADIENT_STEP | {"global_batch_size": 6, "threads": 1, "qat": {"weight_dtype": "nvfp4"}}
    start = read_tensors(job.model)
    alone = differences(read_tensors(job.train(**settings).output), start)
    for layout in ("shard2 expert2", "context2 pipeline2"):
        assert_equal(differences(read_tensors(job.train(*flags(layout), **settings).output), start), alone, 1e-5)
    assert "not supported with experts" in job.refusal(qat={"weight_dtype": "mxfp4", "activation_dtype": "mxfp4"})
    rounded = {name: nvfp4(tensor) for name, tensor in start.items() if tensor.ndim == 2}
    loss = job.evaluate(qat=settings["qat"])
    edit_tensors(job.model, {name: rounded[name] for name in rounded if "embed" not in name and ".gate." not in name})
    assert loss == reference_evaluation(load_model(job.model))


def test_groups_must_divide_the_inputs(job):
    write_model(job.model, "llama")
    assert "rounds groups of 32, and `model.layers.0.self_attn.q_proj` has 60" in job.refusal(
        qat={"weight_dtype": "int4"}
    )
