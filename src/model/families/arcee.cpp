// Arcee's two: AFM is Llama with an ungated MLP. Trinity has experts, gated attention, a norm on both sides of each
// layer, and RoPE only where it has a window.
#include "model/families/expert_settings.h"

namespace drover::model {

ModelSpec describe_arcee(Settings& config) {
  Transformer parts = read_llama_like(config, {.hidden_size = 2560,
                                               .intermediate_size = 18432,
                                               .max_positions = 4096,
                                               .activation = "relu2",
                                               .norm_epsilon = 1e-5});
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  parts.mlp.bias = config.flag("mlp_bias", false);
  parts.mlp.is_gated = false;
  parts.mlp.input_names = {"mlp.up_proj"};
  return parts.stack();
}

ModelSpec describe_afmoe(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 200192,
                                               .hidden_size = 2048,
                                               .intermediate_size = 6144,
                                               .max_positions = 16384,
                                               .heads = 16,
                                               .head_dim = 128,
                                               .norm_epsilon = 1e-5});
  if (config.flag("attention_bias", false))
    throw config.error("attention_bias", "is not supported for this family", "Use a model without it");
  if (config.flag("mup_enabled", false))
    parts.model.embedding_scale = 1 / inverse_sqrt(static_cast<double>(parts.model.hidden_size));
  parts.mlp_norm_name = "pre_mlp_layernorm";
  parts.add_qk_norms();
  parts.attention.has_output_gate = true;
  parts.attention.qkv_names.insert(parts.attention.qkv_names.begin() + 1, "self_attn.gate_proj");
  const int64_t period = config.size("global_attn_every_n_layers", 4);
  parts.windows = read_windows(config, parts.depth, config.size("sliding_window", 1024),
                               [&](int64_t block) { return (block + 1) % period != 0; });

  ExpertsSpec experts = read_expert_counts(config, "num_experts", 64, 6);
  experts.intermediate_size = config.size("moe_intermediate_size", 1408);
  experts.activation = parts.mlp.activation;
  experts.shared =
      shared_expert(experts, "mlp.shared_experts", experts.intermediate_size * config.size("num_shared_experts", 2));
  experts.router = {.name = "mlp.router.gate",
                    .uses_sigmoid = true,
                    .selection_bias_name = "mlp.expert_bias",
                    .epsilon = 1e-20F,
                    .scale = static_cast<float>(config.positive("route_scale", 1))};
  const int64_t dense = config.integer("num_dense_layers", 1);
  return parts.stack([&](int64_t index) {
    AttentionSpec attention = parts.attention_at(index);
    if (attention.window == 0) attention.rope.reset();
    return parts.sandwich(attention, index < dense ? LayerSpec(parts.mlp) : experts, "post_attention_layernorm",
                          "post_mlp_layernorm");
  });
}

}  // namespace drover::model
