// The families, and the pieces that several of them share.
#pragma once

#include "families/description.h"
#include "families/settings.h"

namespace drover {

ModelDescription describe_gpt2(Settings& config);
ModelDescription describe_llama(Settings& config);
ModelDescription describe_mistral(Settings& config);
ModelDescription describe_qwen2(Settings& config);
ModelDescription describe_qwen3(Settings& config);

// What transformers assumes where a config.json of the family is silent. Unset means derived from other sizes.
struct LlamaDefaults {
  int64_t vocabulary = 32000;
  int64_t mlp_width = 11008;
  int64_t max_positions = 2048;
  std::optional<int64_t> key_value_heads;
  std::optional<int64_t> head_size;
};

// The decoder that Llama set the pattern for: RMSNorm, rotary positions, a gated MLP, no biases and no window.
ModelDescription describe_llama_like(Settings& config, const LlamaDefaults& defaults);

// Gives `window` to the blocks that `layer_types` marks as sliding or, without that key, to those from `first_sliding`.
void apply_sliding_window(Settings& config, int64_t window, int64_t first_sliding, ModelDescription& model);
// `sliding_window`, where null means none.
int64_t read_window(Settings& config);

int64_t read_block_count(Settings& config, const std::string& key, int64_t fallback);
kernels::Activation read_activation(Settings& config, const std::string& key, const std::string& fallback);

}  // namespace drover
