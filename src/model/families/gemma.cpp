// Gemma 2 and 3: a norm on both sides of each layer, norm weights kept as their distance from 1, a scaled embedding,
// and sliding windows in most blocks. Gemma 2 soft-caps its attention scores; Gemma 3 normalises each head of Q and K
// instead.
#include <cmath>

#include "model/families/family.h"
#include "model/families/rotary.h"

namespace drover::model {
namespace {

// Every block has a window but the last of each `period`.
Transformer read_gemma(Settings& config, int64_t vocab_size, int64_t max_positions, int64_t period) {
  if (config.flag("use_bidirectional_attention", false)) {
    throw config.error("use_bidirectional_attention", "is not supported", "Use a model that predicts the next token");
  }
  Transformer parts = read_llama_like(config, {.vocab_size = vocab_size,
                                               .hidden_size = 2304,
                                               .intermediate_size = 9216,
                                               .blocks = 26,
                                               .max_positions = max_positions,
                                               .heads = 8,
                                               .kv_heads = 4,
                                               .head_dim = 256,
                                               .activation_key = "hidden_activation",
                                               .activation = "gelu_pytorch_tanh",
                                               .tied_head = true,
                                               .padding_token = 0,
                                               .has_own_rope = true});
  parts.mlp_norm_name = "pre_feedforward_layernorm";
  parts.norm.weight = NormWeight::one_plus_weight;
  parts.model.embedding_scale = static_cast<float>(std::sqrt(parts.model.hidden_size));
  parts.model.scales_in_embedding = true;
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  parts.attention.scale = inverse_sqrt(config.positive("query_pre_attn_scalar", 256));
  parts.windows =
      read_windows(config, parts.depth, read_window(config), [&](int64_t block) { return (block + 1) % period != 0; });
  return parts;
}

ModelSpec stack_gemma(const Transformer& parts, const std::shared_ptr<const RopeSpec>& sliding_rope) {
  return parts.stack([&](int64_t index) {
    AttentionSpec attention = parts.attention_at(index);
    if (attention.window > 0) attention.rope = sliding_rope;
    return parts.sandwich(attention, parts.mlp);
  });
}

}  // namespace

ModelSpec describe_gemma2(Settings& config) {
  Transformer parts = read_gemma(config, 256000, 8192, 2);
  AttentionSpec& attention = parts.attention;
  attention.rope =
      std::make_shared<RopeSpec>(read_rotary(config, attention.heads.dim, parts.model.max_positions, 10000));
  attention.soft_cap = read_soft_cap(config, "attn_logit_softcapping", 50);
  parts.model.logit_soft_cap = read_soft_cap(config, "final_logit_softcapping", 30);
  return stack_gemma(parts, attention.rope);
}

// transformers never applies Gemma 3's `attn_logit_softcapping`.
ModelSpec describe_gemma3(Settings& config) {
  Transformer parts = read_gemma(config, 262208, 131072, config.size("sliding_window_pattern", 6));
  const int64_t head_dim = parts.attention.heads.dim;
  const RopeByLayerType rope =
      read_rotary_by_layer_type(config, {head_dim, 1e6}, {head_dim, 1e4}, parts.model.max_positions);
  parts.attention.rope = std::make_shared<RopeSpec>(rope.full);
  parts.add_qk_norms();
  parts.model.logit_soft_cap = read_soft_cap(config, "final_logit_softcapping", 0);
  return stack_gemma(parts, std::make_shared<RopeSpec>(rope.sliding));
}

}  // namespace drover::model
