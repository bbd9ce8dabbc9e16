"""A tiny config.json for each family."""

import copy

VOCABULARY = 67

# Sizes differ from each other and are mostly no multiple of a vector's width, so that no mix-up passes unseen.
COMMON = {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": 2}
ROTARY = COMMON | {
    "hidden_size": 60,
    "intermediate_size": 76,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
}
FALCON = COMMON | {"model_type": "falcon", "hidden_size": 60, "ffn_hidden_size": 76, "num_hidden_layers": 2}
FALCON |= {"num_attention_heads": 6, "layer_norm_epsilon": 1e-3}
GEMMA = ROTARY | {"head_dim": 14, "query_pre_attn_scalar": 9, "sliding_window": 5}
FAMILIES = {
    "falcon": FALCON | {"num_attention_heads": 5},
    "falcon_grouped": FALCON | {"new_decoder_architecture": True, "num_kv_heads": 2, "bias": True},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3": GEMMA | {"model_type": "gemma3_text", "sliding_window_pattern": 2},
    "nanochat": ROTARY | {"model_type": "nanochat", "final_logit_softcapping": 3.0},
    "phi3": ROTARY | {"model_type": "phi3", "pad_token_id": 1, "partial_rotary_factor": 0.6},
    "lfm2": {key: value for key, value in ROTARY.items() if key != "rms_norm_eps"}
    | {"model_type": "lfm2", "norm_eps": 1e-3, "num_hidden_layers": 3, "full_attn_idxs": [1], "conv_L_cache": 4}
    | {"conv_bias": True, "block_multiple_of": 11, "tie_word_embeddings": False},
    "llama": ROTARY | {"model_type": "llama", "tie_word_embeddings": True},
    "llama_biased": ROTARY | {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "head_dim": 16},
    "mistral": ROTARY | {"model_type": "mistral", "sliding_window": 5},
    "ministral": ROTARY
    | {"model_type": "ministral", "head_dim": 14, "sliding_window": 5}
    | {"layer_types": ["full_attention", "sliding_attention"]},
    "mixtral": ROTARY | {"model_type": "mixtral", "num_local_experts": 5, "sliding_window": 7},
    "qwen3_moe": ROTARY
    | {"model_type": "qwen3_moe", "num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 22}
    | {"head_dim": 14, "num_hidden_layers": 3, "mlp_only_layers": [1]},
    "qwen2": ROTARY | {"model_type": "qwen2"},
    "qwen3": ROTARY | {"model_type": "qwen3", "head_dim": 14, "num_key_value_heads": 3},
    "gpt2": COMMON
    | {"model_type": "gpt2", "n_embd": 60, "n_inner": 76, "n_layer": 2, "n_head": 5, "n_positions": 64}
    | {"layer_norm_epsilon": 1e-3, "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
}

SMALL = ROTARY | {"pad_token_id": 1}
YARN = {"rope_type": "yarn", "rope_theta": 50.0, "factor": 4.0, "original_max_position_embeddings": 8}
YARN_MLA = YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}
DELTA = SMALL | {"head_dim": 16, "num_hidden_layers": 3, "full_attention_interval": 2, "linear_conv_kernel_dim": 3}
DELTA |= {"linear_num_key_heads": 3, "linear_num_value_heads": 6, "linear_key_head_dim": 10, "linear_value_head_dim": 7}
SHARED = {
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 22,
    "shared_expert_intermediate_size": 26,
}
GEMMA4 = SMALL | {"head_dim": 10, "global_head_dim": 16, "sliding_window": 5, "final_logit_softcapping": 3.0}
GEMMA4 |= {"num_hidden_layers": 5, "layer_types": ["sliding_attention", "full_attention"] * 2 + ["full_attention"]}
ROUTED = SMALL | {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 22, "n_shared_experts": 2}
ROUTED |= {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 1.7, "first_k_dense_replace": 1}
LATENT = ROUTED | {"num_key_value_heads": 6, "q_lora_rank": 18, "kv_lora_rank": 14}
LATENT |= {"qk_nope_head_dim": 7, "qk_rope_head_dim": 6, "v_head_dim": 9}
MAMBA = SMALL | {"mamba_n_heads": 12, "mamba_d_state": 7, "mamba_d_conv": 3, "mamba_chunk_size": 8}
FALCON_H1 = MAMBA | {"model_type": "falcon_h1", "mamba_d_ssm": 60, "mamba_n_groups": 3, "mamba_rms_norm": True}
FALCON_H1 |= {"ssm_multipliers": [0.9, 1.1, 0.8, 1.2, 0.7], "mlp_multipliers": [0.8, 1.3], "key_multiplier": 0.6}
FALCON_H1 |= {
    "embedding_multiplier": 1.4,
    "lm_head_multiplier": 0.7,
    "ssm_in_multiplier": 0.9,
    "ssm_out_multiplier": 1.2,
}
FALCON_H1 |= {"attention_in_multiplier": 1.1, "attention_out_multiplier": 0.8, "mamba_norm_before_gate": False}
WITHOUT_RMS_KEY = {key: value for key, value in SMALL.items() if key != "rms_norm_eps"}

# The text models of the families that have layers of their own, or come inside a multimodal checkpoint.
RECENT = {
    "gemma3_vl": FAMILIES["gemma3"],
    "mistral3": SMALL
    | {"model_type": "ministral3", "head_dim": 14, "rope_parameters": YARN | {"llama_4_scaling_beta": 0.4}},
    "qwen2_5_vl": SMALL
    | {"model_type": "qwen2_5_vl_text", "rope_scaling": {"type": "mrope", "mrope_section": [1, 2, 2]}},
    "qwen3_vl": SMALL | {"model_type": "qwen3_vl_text", "head_dim": 14},
    "qwen3_5": DELTA | {"model_type": "qwen3_5_text"},
    "qwen3_5_moe": DELTA | SHARED | {"model_type": "qwen3_5_moe_text"},
    "qwen3_next": DELTA | SHARED | {"model_type": "qwen3_next", "mlp_only_layers": [0], "attention_bias": True},
    "gemma4": GEMMA4
    | {"model_type": "gemma4_text", "hidden_size_per_layer_input": 9, "vocab_size_per_layer_input": VOCABULARY}
    | {"num_kv_shared_layers": 3, "use_double_wide_mlp": True},
    "gemma4_moe": GEMMA4
    | {"model_type": "gemma4_text", "hidden_size_per_layer_input": 0, "enable_moe_block": True, "num_experts": 5}
    | {"top_k_experts": 2, "moe_intermediate_size": 22, "num_hidden_layers": 2, "layer_types": None},
    "gemma4_unified": GEMMA4
    | {"model_type": "gemma4_unified_text", "attention_k_eq_v": True, "num_global_key_value_heads": 3}
    | {"num_hidden_layers": 2, "layer_types": None},
    "gpt_oss": SMALL
    | {"model_type": "gpt_oss", "head_dim": 14, "sliding_window": 5, "num_local_experts": 5, "num_experts_per_tok": 2}
    | {"rope_parameters": YARN | {"truncate": False}},
    "lfm2_moe": WITHOUT_RMS_KEY
    | {"model_type": "lfm2_moe", "layer_types": ["conv", "full_attention"], "num_dense_layers": 1, "num_experts": 5}
    | {"num_experts_per_tok": 2, "moe_intermediate_size": 22, "routed_scaling_factor": 1.7},
    "deepseek_v2": LATENT
    | {"model_type": "deepseek_v2", "q_lora_rank": None, "qk_nope_head_dim": 8, "topk_method": "group_limited_greedy"},
    "deepseek_v3": LATENT | {"model_type": "deepseek_v3", "rope_parameters": YARN_MLA, "attention_bias": True},
    "glm4_moe": ROUTED | {"model_type": "glm4_moe", "head_dim": 12, "use_qk_norm": True, "attention_bias": True},
    "glm4_moe_lite": LATENT | {"model_type": "glm4_moe_lite", "v_head_dim": 17, "rope_interleave": False},
    "mistral4": LATENT | {"model_type": "mistral4", "rope_parameters": YARN_MLA | {"llama_4_scaling_beta": 0.4}},
    "mamba2": COMMON
    | {"model_type": "mamba2", "hidden_size": 60, "num_hidden_layers": 2, "num_heads": 12, "head_dim": 10}
    | {"n_groups": 3, "state_size": 7, "use_bias": True, "time_step_limit": [0.3, 1.2], "chunk_size": 8},
    "nemotron_h": {key: value for key, value in ROUTED.items() if key not in ("rms_norm_eps", "num_hidden_layers")}
    | {"model_type": "nemotron_h", "hybrid_override_pattern": "M*-E", "head_dim": 14, "mamba_num_heads": 8}
    | {"mamba_head_dim": 9, "n_groups": 4, "ssm_state_size": 7, "moe_shared_expert_intermediate_size": 26}
    | {"moe_latent_size": 18, "chunk_size": 8},
    "falcon_h1": FALCON_H1,
    "granitemoehybrid": MAMBA
    | {"model_type": "granitemoehybrid", "layer_types": ["mamba", "attention"], "num_local_experts": 5}
    | {"intermediate_size": 22, "shared_intermediate_size": 26, "embedding_multiplier": 3.0, "logits_scaling": 1.5}
    | {"residual_multiplier": 0.6, "attention_multiplier": 0.2},
    "olmo3": SMALL
    | {"model_type": "olmo3", "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
    | {"rope_scaling": YARN},
    "smollm3": SMALL | {"model_type": "smollm3", "no_rope_layer_interval": 2},
    "glm4": SMALL | {"model_type": "glm4", "head_dim": 12},
    "afmoe": SMALL
    | {"model_type": "afmoe", "head_dim": 14, "num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 22}
    | {"global_attn_every_n_layers": 2, "sliding_window": 5, "route_scale": 1.7, "mup_enabled": True},
    "apertus": SMALL | {"model_type": "apertus", "rope_parameters": YARN},
    "arcee": SMALL | {"model_type": "arcee", "mlp_bias": True},
    "cohere2": WITHOUT_RMS_KEY
    | {"model_type": "cohere2", "sliding_window": 5, "sliding_window_pattern": 2, "logit_scale": 0.7},
    "hunyuan": SMALL
    | {"model_type": "hunyuan_v1_dense", "head_dim": 14}
    | {"rope_scaling": {"type": "dynamic", "alpha": 9.0, "factor": 1.0}},
    "minimax_m2": SMALL
    | {"model_type": "minimax_m2", "head_dim": 12, "rotary_dim": 6, "num_local_experts": 7, "num_experts_per_tok": 2},
    "nemotron": WITHOUT_RMS_KEY | {"model_type": "nemotron", "head_dim": 12},
    "phi": WITHOUT_RMS_KEY | {"model_type": "phi", "partial_rotary_factor": 0.4},
    "seed_oss": SMALL | {"model_type": "seed_oss", "head_dim": 14, "attention_dropout": 0.0, "residual_dropout": 0.0},
}

VIT = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 2}
QWEN_VIT = {
    "hidden_size": 16,
    "intermediate_size": 8,
    "depth": 1,
    "num_heads": 2,
    "patch_size": 2,
    "out_hidden_size": 60,
}
QWEN3_VIT = QWEN_VIT | {"num_position_embeddings": 4}
# What the config.json of a multimodal checkpoint has beside its `text_config`.
AROUND_TEXT = {
    "gemma3_vl": {"model_type": "gemma3", "vision_config": VIT | {"image_size": 8}, "mm_tokens_per_image": 4},
    "mistral3": {"model_type": "mistral3", "vision_config": VIT | {"image_size": 8, "head_dim": 8}},
    "qwen2_5_vl": {"model_type": "qwen2_5_vl", "vision_config": QWEN_VIT},
    "qwen3_vl": {"model_type": "qwen3_vl", "vision_config": QWEN3_VIT | {"deepstack_visual_indexes": [0]}},
    "qwen3_5": {"model_type": "qwen3_5", "vision_config": QWEN3_VIT, "tie_word_embeddings": True},
    "qwen3_5_moe": {"model_type": "qwen3_5_moe", "vision_config": QWEN3_VIT},
    "gemma4": {
        "model_type": "gemma4",
        "vision_config": VIT
        | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 4, "use_clipped_linears": True},
    },
    "gemma4_unified": {"model_type": "gemma4_unified"},
}


def config_json(family, **changes):
    """`changes` are to the text model."""
    text = copy.deepcopy((FAMILIES | RECENT)[family] | changes)
    if family not in AROUND_TEXT:
        return text
    tying = {key: value for key, value in changes.items() if key == "tie_word_embeddings"}
    return copy.deepcopy(AROUND_TEXT[family]) | {"text_config": text} | tying
