"""Models whose sizes reach a GPU's fast kernels, and the kernels that a run's profile says it used."""

import json
from collections import defaultdict

import torch
from conftest import MODE
from parity import assert_equal
from tiny_models import random_samples, tiny_model

DEVICE = "cuda" if MODE.on_gpu else "cpu"
WIDTH, MLP_WIDTH, HEAD, VOCABULARY, ROW = (1024, 2816, 128, 32000, 1024) if MODE.full_size else (128, 192, 32, 320, 96)
HEADS = WIDTH // HEAD
SAMPLES = random_samples(rows=4, row_tokens=ROW, vocabulary=VOCABULARY)
SETTINGS = {"device": DEVICE, "sequence_len": ROW, "sample_packing": True, "micro_batch_size": 2, "profile_step": 1}
# Of each tensor's norm. bf16 keeps 8 bits of every activation, and the reference is fp32 in both.
TOLERANCES = {"fp32": 1e-4, "bf16": 0.05}

ROTARY = {"hidden_size": WIDTH, "intermediate_size": MLP_WIDTH, "num_attention_heads": HEADS, "head_dim": HEAD}
ROTARY |= {"num_key_value_heads": HEADS // 2, "max_position_embeddings": ROW}
GEMMA = ROTARY | {"query_pre_attn_scalar": HEAD, "sliding_window": ROW // 8}
SIZES = {
    "llama": ROTARY,
    "mistral": ROTARY | {"sliding_window": ROW // 8},
    "qwen2": ROTARY,
    "qwen3": ROTARY,
    "phi3": ROTARY | {"partial_rotary_factor": 0.75},
    "nanochat": ROTARY,
    "lfm2": ROTARY | {"block_auto_adjust_ff_dim": False},
    "gemma2": GEMMA,
    "gemma3": GEMMA,
    "falcon_grouped": {"hidden_size": WIDTH, "ffn_hidden_size": MLP_WIDTH, "num_attention_heads": 2 * HEADS},
    "gpt2": {"n_embd": WIDTH, "n_inner": MLP_WIDTH, "n_head": 2 * HEADS, "n_positions": ROW},
    "mixtral": ROTARY | {"intermediate_size": WIDTH // 2, "num_local_experts": 4, "sliding_window": None},
    "qwen3_moe": ROTARY | {"moe_intermediate_size": WIDTH // 4, "num_experts": 8, "num_hidden_layers": 2},
}


def write_sized_model(folder, family, **changes):
    """Its weights are exact in bf16, so both precisions start from the same."""
    model = tiny_model(family, std=WIDTH**-0.5, **SIZES[family] | {"vocab_size": VOCABULARY} | changes)
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16().float()
    model.save_pretrained(folder)
    return folder


def kernels_of(run):
    """For each operation of the profiled step, the kernels that ran it."""
    (trace,) = (run.output / "profile").glob("*.json")
    kernels = defaultdict(set)
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event.get("cat") == "operation":
            kernels[event["name"]].add(event["args"]["kernel"])
    return dict(kernels)


def fast_kernel(operation, precision):
    if DEVICE == "cpu":
        return "drover_cpu"
    if operation.startswith("attention"):
        return "flash_attention" if precision == "bf16" else "efficient_attention"
    if operation.startswith("grouped_"):
        has_it = not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] in (9, 10)
        return "grouped_mm" if has_it and precision == "bf16" else "aten_gpu"
    return "aten_gpu" if operation == "matmul" else "drover_gpu"


def assert_fast_kernels(run, precision, needed, **exceptions):
    """Every operation ran on its fast kernel, and those in `needed` did run. `exceptions` are for GPUs."""
    kernels = kernels_of(run)
    assert set(needed) <= kernels.keys()
    expected = {name: fast_kernel(name, precision) for name in kernels} | (exceptions if DEVICE == "cuda" else {})
    assert kernels == {name: {kernel} for name, kernel in expected.items()}, run.stderr


def assert_close(actual, expected, tolerance, record_property):
    """Also reports the error over all tensors."""
    errors = [(actual[name].double() - tensor.double()).norm() for name, tensor in expected.items()]
    size = torch.stack([tensor.double().norm() for tensor in expected.values()]).norm()
    record_property("error", f"{torch.stack(errors).norm() / size:.1e}")
    assert_equal(actual, expected, tolerance)
