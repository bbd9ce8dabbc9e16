// Qwen 2 and 2.5, which have biases on Q, K and V, and Qwen 3, which normalises each head of Q and K.
#include "model/families/family.h"

namespace drover::model {
namespace {

Transformer read_qwen(Settings& config, std::optional<int64_t> default_head_dim) {
  Transformer parts = read_llama_like(config, {.vocab_size = 151936,
                                               .intermediate_size = 22016,
                                               .max_positions = 32768,
                                               .kv_heads = 32,
                                               .head_dim = default_head_dim});
  // Exports write a window of 0 or null when it is off.
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  const int64_t first_sliding = config.integer("max_window_layers", 28);
  parts.windows = read_windows(config, parts.depth, window, [&](int64_t block) { return block >= first_sliding; });
  return parts;
}

}  // namespace

ModelSpec describe_qwen2(Settings& config) {
  Transformer parts = read_qwen(config, {});
  parts.attention.qkv_bias = true;
  return parts.stack();
}

ModelSpec describe_qwen3(Settings& config) {
  Transformer parts = read_qwen(config, 128);
  parts.add_qk_norms();
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  return parts.stack();
}

}  // namespace drover::model
