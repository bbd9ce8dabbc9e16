"""Gradients on images, with vision towers whose attention heads have the sizes of the releases'."""

import pytest
from alignment import training_of
from sized import DEVICE, TOLERANCES, assert_close

pytest.importorskip("torchvision")  # The processors need it, and it brings Pillow.
from vision_case import bf16_comparison, make_bf16_case, make_case

TOWERS = {
    "qwen3_vl": {"hidden_size": 144, "num_heads": 2},
    "qwen3_5": {"hidden_size": 128, "num_heads": 2},
    "gemma4": {"head_dim": 64},
    "gemma4_large": {"head_dim": 72},
    "gemma4_unified": {},
    "idefics3": {"hidden_size": 128, "num_attention_heads": 2},
}
KERNELS = {"fp32": "memory-efficient", "bf16": "flash"}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("family", TOWERS)
def test_gradients_on_images(job, record_property, family, precision):
    case = (make_bf16_case if precision == "bf16" else make_case)(job, family, TOWERS[family])
    run = job.train(**case.step, device=DEVICE, bf16=precision == "bf16", save_dtype="float32")
    actual = training_of(run, job.model).changes
    if precision == "fp32":
        assert_close(actual, case.expected.changes, TOLERANCES["fp32"], record_property)
    else:
        assert_close(*bf16_comparison(case, actual, TOLERANCES["bf16"]), record_property)
    if DEVICE == "cuda" and TOWERS[family]:  # Gemma 4 Unified's has no attention.
        assert f"the vision tower's attention runs ATen's {KERNELS[precision]} kernel" in run.stderr
