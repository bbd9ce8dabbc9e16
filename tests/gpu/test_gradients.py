"""Every gradient against transformers' on the CPU, and the kernels that gave it."""

import shutil

import pytest
from alignment import training_of
from nf4 import plain_nf4
from parity import GRADIENT_STEP, from_adapter, reference_training
from sized import (
    RECENT_SIZES,
    SAMPLES,
    SETTINGS,
    SIZES,
    TOLERANCES,
    assert_close,
    assert_fast_kernels,
    write_sized_model,
)
from tiny_models import edit_tensors, load_model, read_tensors, write_adapter

ALWAYS = ["matmul", "norm_forward", "norm_backward", "attention_forward", "attention_backward", "cross_entropy"]
each_precision = pytest.mark.parametrize("precision", TOLERANCES)


@pytest.fixture
def compare(job, record_property):
    def run_both(precision, reference=None, adapter=None, tolerance=None, **more):
        settings = SETTINGS | GRADIENT_STEP | from_adapter(adapter) | {"bf16": precision == "bf16"} | more
        run = job.train(**settings, datasets=job.dataset(SAMPLES), save_dtype="float32")
        actual = training_of(run, job.model, adapter)
        expected = reference_training(load_model(reference or job.model, adapter), SAMPLES, **GRADIENT_STEP)
        tolerance = tolerance or TOLERANCES[precision]
        assert_close(actual.changes, expected.changes, tolerance, record_property)
        for field in ("loss", "grad_norm"):
            assert actual.steps[0][field] == pytest.approx(expected.steps[0][field], rel=tolerance)
        return run

    return run_both


@each_precision
@pytest.mark.parametrize("family", SIZES)
def test_gradients(job, compare, family, precision):
    experts = SIZES[family].get("num_experts") or SIZES[family].get("num_local_experts")
    # Rounding to bf16 would change some tokens' choice of experts, so there each takes all.
    write_sized_model(job.model, family, **{"num_experts_per_tok": experts} if experts and precision == "bf16" else {})
    needed = ALWAYS + ["grouped_matmul", "grouped_weight_gradient"] * bool(experts)
    needed += [f"{'weighted_' * bool(experts)}activation_{way}" for way in ("forward", "backward")]
    has_head_norms = family in ("qwen3", "qwen3_moe", "gemma3", "lfm2", "nanochat")
    needed += ["norm_rotary_forward" if has_head_norms else "rotary"] * (family != "gpt2")
    soft_capped = dict.fromkeys(["attention_forward", "attention_backward"] * (family == "gemma2"), "banded_attention")
    in_aten = dict.fromkeys(["causal_conv_forward", "causal_conv_backward"] * (family == "lfm2"), "reference")
    assert_fast_kernels(compare(precision), precision, needed, **soft_capped, **in_aten)


@pytest.mark.parametrize("family", RECENT_SIZES)
def test_gradients_of_a_recent_family(job, compare, family):
    write_sized_model(job.model, family)
    assert "warning" not in compare("fp32").stderr


@each_precision
def test_lora(job, compare, precision):
    adapter = write_adapter(job.folder / "adapter", write_sized_model(job.model, "qwen3"), std=0.02, r=16)
    assert_fast_kernels(compare(precision, adapter=adapter), precision, ALWAYS)


@each_precision
def test_qlora(job, compare, precision):
    adapter = write_adapter(job.folder / "adapter", write_sized_model(job.model, "llama"), std=0.02, r=16)
    rounded = shutil.copytree(job.model, job.folder / "rounded")
    edit_tensors(rounded, {name: plain_nf4(it) for name, it in read_tensors(rounded).items() if "_proj" in name})
    run = compare(precision, rounded, adapter, load_in_4bit=True)
    assert_fast_kernels(run, precision, [*ALWAYS, "dequantise"])


@each_precision
def test_offload(job, compare, precision):
    write_sized_model(job.model, "llama")
    keys = ("offload_params", "offload_optimizer", "activation_offloading", "gradient_checkpointing")
    run = compare(precision, **dict.fromkeys(keys, True))
    assert "Offloaded to" in run.stderr and "warning" not in run.stderr
    assert_fast_kernels(run, precision, ALWAYS)
