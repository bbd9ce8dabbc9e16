// Qwen 2 and 2.5, which have biases on Q, K and V, and Qwen 3, which normalises each head of Q and K.
#include "families/family.h"

namespace drover {
namespace {

ModelDescription describe_qwen(Settings& config, std::optional<int64_t> default_head_size) {
  ModelDescription model = describe_llama_like(config, {.vocabulary = 151936,
                                                        .mlp_width = 22016,
                                                        .max_positions = 32768,
                                                        .key_value_heads = 32,
                                                        .head_size = default_head_size});
  // Exports write a window of 0 or null when it is off.
  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  const int64_t first_sliding = config.integer("max_window_layers", 28);
  apply_sliding_window(config, window, [&](int64_t block) { return block >= first_sliding; }, model);
  return model;
}

}  // namespace

ModelDescription describe_qwen2(Settings& config) {
  ModelDescription model = describe_qwen(config, {});
  model.query_key_value_bias = true;
  return model;
}

ModelDescription describe_qwen3(Settings& config) {
  ModelDescription model = describe_qwen(config, 128);
  model.query_key_norm = true;
  model.query_key_value_bias = config.flag("attention_bias", false);
  model.attention_output_bias = model.query_key_value_bias;
  return model;
}

}  // namespace drover
