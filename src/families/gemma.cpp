// Gemma 2 and 3: a norm on both sides of each branch, gains kept as their distance from 1, a scaled embedding, and
// windows in most blocks. Gemma 2 caps its attention scores; Gemma 3 normalises each head of Q and K instead.
#include <cmath>

#include "families/family.h"
#include "families/rotary.h"

namespace drover {
namespace {

// Every block has a window but the last of each `period`.
ModelDescription describe_gemma(Settings& config, int64_t vocabulary, int64_t max_positions, int64_t period) {
  if (config.flag("use_bidirectional_attention", false)) {
    throw config.error("use_bidirectional_attention", "is not supported", "Use a model that predicts the next token");
  }
  ModelDescription model = describe_llama_like(config, {.vocabulary = vocabulary,
                                                        .width = 2304,
                                                        .mlp_width = 9216,
                                                        .blocks = 26,
                                                        .max_positions = max_positions,
                                                        .heads = 8,
                                                        .key_value_heads = 4,
                                                        .head_size = 256,
                                                        .activation_key = "hidden_activation",
                                                        .activation = "gelu_pytorch_tanh",
                                                        .tied_head = true,
                                                        .padding_token = 0,
                                                        .has_own_rotary = true});
  model.names.attention_output_norm = "post_attention_layernorm";
  model.names.mlp_norm = "pre_feedforward_layernorm";
  model.names.mlp_output_norm = "post_feedforward_layernorm";
  model.norm_gain = Gain::one_plus_weight;
  model.embedding_scale = static_cast<float>(std::sqrt(model.width));
  model.query_key_value_bias = model.attention_output_bias = config.flag("attention_bias", false);
  const double scale = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
  for (BlockDescription& block : model.blocks) block.attention_scale = static_cast<float>(scale);
  apply_sliding_window(config, read_window(config), [&](int64_t block) { return (block + 1) % period != 0; }, model);
  return model;
}

}  // namespace

ModelDescription describe_gemma2(Settings& config) {
  ModelDescription model = describe_gemma(config, 256000, 8192, 2);
  model.rotary = read_rotary(config, model.head_size, model.max_positions, 10000);
  model.attention_cap = read_cap(config, "attn_logit_softcapping", 50);
  model.logit_cap = read_cap(config, "final_logit_softcapping", 30);
  return model;
}

// transformers never applies Gemma 3's `attn_logit_softcapping`.
ModelDescription describe_gemma3(Settings& config) {
  ModelDescription model = describe_gemma(config, 262208, 131072, config.size("sliding_window_pattern", 6));
  read_rotary_by_layer_type(config, model);
  model.query_key_norm = true;
  model.logit_cap = read_cap(config, "final_logit_softcapping", 0);
  return model;
}

}  // namespace drover
