// Qwen 2 and 2.5, which have biases on Q, K and V, and Qwen 3, which normalises each head of Q and K. Their VL models
// have the same text models.
#include "model/families/family.h"

namespace drover::model {
namespace {

constexpr LlamaDefaults qwen_defaults{
    .vocab_size = 151936, .intermediate_size = 22016, .max_positions = 32768, .kv_heads = 32};

Transformer read_qwen2(Settings& config, const LlamaDefaults& defaults, int64_t first_sliding_default = 28) {
  Transformer parts = read_llama_like(config, defaults);
  parts.attention.qkv_bias = true;
  // Exports write a window of 0 or null when it is off.
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  const int64_t first_sliding = config.integer("max_window_layers", first_sliding_default);
  parts.windows = read_windows(config, parts.depth, window, [&](int64_t block) { return block >= first_sliding; });
  return parts;
}

ModelSpec stack_qwen3(Settings& config, Transformer parts) {
  parts.add_qk_norms();
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  return parts.stack();
}

}  // namespace

ModelSpec describe_qwen2(Settings& config) { return read_qwen2(config, qwen_defaults).stack(); }

ModelSpec describe_qwen2_5_vl(Settings& config) {
  constexpr LlamaDefaults defaults{.vocab_size = 152064,
                                   .hidden_size = 8192,
                                   .intermediate_size = 29568,
                                   .blocks = 80,
                                   .max_positions = 32768,
                                   .heads = 64,
                                   .kv_heads = 8,
                                   .norm_epsilon = 1e-5,
                                   .rope_theta = 1e6};
  return read_qwen2(config, defaults, 80).stack();
}

ModelSpec describe_qwen3(Settings& config) {
  LlamaDefaults defaults = qwen_defaults;
  defaults.head_dim = 128;
  return stack_qwen3(config, read_qwen2(config, defaults));
}

ModelSpec describe_qwen3_vl(Settings& config) {
  return stack_qwen3(config, read_llama_like(config, {.vocab_size = 151936,
                                                      .intermediate_size = 22016,
                                                      .max_positions = 128000,
                                                      .kv_heads = 32,
                                                      .head_dim = 128,
                                                      .rope_theta = 5e5}));
}

}  // namespace drover::model
