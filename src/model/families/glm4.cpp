// GLM-4, which rotates neighbouring features and has a norm on both sides of each layer, and GLM-4.5's mixture of
// experts. Both rotate half of each head.
#include "model/families/deepseek.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_glm4(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 151552,
                                               .intermediate_size = 13696,
                                               .blocks = 40,
                                               .max_positions = 131072,
                                               .kv_heads = 2,
                                               .head_dim = 128,
                                               .norm_epsilon = 1.5625e-7,
                                               .padding_token = 151329,
                                               .has_own_rope = true});
  RopeSpec rope = read_partial_rotary(config, parts.attention.heads.dim, parts.model.max_positions, 0.5);
  rope.is_interleaved = true;
  parts.attention.rope = std::make_shared<RopeSpec>(rope);
  parts.attention.qkv_bias = config.flag("attention_bias", true);
  parts.mlp.input_names = {"mlp.gate_up_proj"};
  return parts.stack([&](int64_t) {
    return parts.sandwich(parts.attention, parts.mlp, "post_self_attn_layernorm", "post_mlp_layernorm");
  });
}

ModelSpec describe_glm4_moe(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 151552,
                                               .intermediate_size = 10944,
                                               .blocks = 46,
                                               .max_positions = 131072,
                                               .heads = 96,
                                               .kv_heads = 8,
                                               .norm_epsilon = 1e-5,
                                               .has_own_rope = true});
  AttentionSpec& attention = parts.attention;
  attention.rope =
      std::make_shared<RopeSpec>(read_partial_rotary(config, attention.heads.dim, parts.model.max_positions, 0.5));
  attention.qkv_bias = config.flag("attention_bias", false);
  if (config.flag("use_qk_norm", false)) parts.add_qk_norms();
  ExpertsSpec experts = read_deepseek_experts(config, parts, {128, 8, 1408});
  read_biased_router(config, {}, experts);
  return stack_dense_then_sparse(config, parts, attention, experts, 1);
}

}  // namespace drover::model
