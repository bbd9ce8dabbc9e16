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

MIXERS = {
    "linear_key_head_dim": HEAD,
    "linear_value_head_dim": HEAD,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
LATENT = ROTARY | {"num_key_value_heads": HEADS, "q_lora_rank": WIDTH // 4, "kv_lora_rank": WIDTH // 4}
LATENT |= {"qk_nope_head_dim": HEAD, "qk_rope_head_dim": HEAD // 2, "v_head_dim": HEAD, "head_dim": HEAD // 2}
NARROW_EXPERTS = {"moe_intermediate_size": WIDTH // 4}
GEMMA4 = ROTARY | {"global_head_dim": 4 * HEAD, "sliding_window": ROW // 8, "num_global_key_value_heads": 1}
# Their kernels are not all fused, so only their results are checked.
RECENT_SIZES = {
    **dict.fromkeys(("gemma3_vl", "mistral3", "qwen3_vl", "olmo3", "smollm3", "glm4"), ROTARY),
    **dict.fromkeys(("apertus", "arcee", "cohere2", "hunyuan", "nemotron", "phi", "seed_oss"), ROTARY),
    "afmoe": ROTARY | NARROW_EXPERTS,
    "minimax_m2": ROTARY | {"intermediate_size": WIDTH // 4, "rotary_dim": HEAD},  # transformers 5.17 ignores a part.
    "qwen2_5_vl": ROTARY | {"rope_scaling": {"type": "mrope", "mrope_section": [HEAD // 4, HEAD // 8, HEAD // 8]}},
    "qwen3_5": ROTARY | MIXERS,
    **dict.fromkeys(("qwen3_5_moe", "qwen3_next"), ROTARY | MIXERS | NARROW_EXPERTS),
    "gemma4": GEMMA4 | {"hidden_size_per_layer_input": HEAD, "vocab_size_per_layer_input": VOCABULARY},
    "gemma4_moe": GEMMA4 | NARROW_EXPERTS,
    "gemma4_unified": GEMMA4,
    "gpt_oss": ROTARY | {"intermediate_size": WIDTH // 2, "sliding_window": ROW // 8},
    **dict.fromkeys(("lfm2_moe", "glm4_moe"), ROTARY | NARROW_EXPERTS),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "glm4_moe_lite"), LATENT | NARROW_EXPERTS),
    "mistral4": LATENT | NARROW_EXPERTS | {"head_dim": HEAD + HEAD // 2},
    # transformers 5.17 normalises all groups as one.
    "mamba2": {"hidden_size": WIDTH, "num_heads": 2 * HEADS, "head_dim": HEAD, "n_groups": 1, "state_size": HEAD},
    "nemotron_h": ROTARY | NARROW_EXPERTS | {"mamba_head_dim": HEAD, "ssm_state_size": HEAD},
    "falcon_h1": ROTARY | {"mamba_d_ssm": 12 * HEAD, "mamba_d_state": HEAD},
    "granitemoehybrid": ROTARY | {"mamba_n_heads": 2 * HEADS, "mamba_d_state": HEAD, "intermediate_size": WIDTH // 4},
}


def write_sized_model(folder, family, **changes):
    """Its weights are exact in bf16, so both precisions start from the same."""
    model = tiny_model(family, std=WIDTH**-0.5, **(SIZES | RECENT_SIZES)[family] | {"vocab_size": VOCABULARY} | changes)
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
