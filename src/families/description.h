// A model as plain data. Families fill this in; nothing else knows one family from another.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/types.h"

namespace drover {

struct RotaryDescription {
  std::vector<float> inverse_frequencies;  // [head_size / 2]
  float magnitude = 1;                     // Multiplies cosine and sine.
};

struct BlockDescription {
  int64_t window = 0;  // Keys that a query sees, its own included; 0 for all.
  float attention_scale = 1;
};

// Module names as in transformers. A list is several matrices that are multiplied as one.
struct ModuleNames {
  std::string embedding;
  std::string position_embedding;
  std::string blocks;
  std::string final_norm;
  std::string head = "lm_head";

  // Within a block.
  std::string attention_norm;
  std::vector<std::string> query_key_value;
  std::string query_norm;
  std::string key_norm;
  std::string attention_output;
  std::string mlp_norm;
  std::vector<std::string> mlp_input;
  std::string mlp_output;

  std::string optional_prefix;       // Files saved without the head lack it.
  std::vector<std::string> buffers;  // Endings of tensors in older files that are not weights.

  std::string in_block(int64_t block, const std::string& module) const {
    return blocks + "." + std::to_string(block) + "." + module;
  }
  std::vector<std::string> in_block(int64_t block, std::vector<std::string> modules) const {
    for (std::string& module : modules) module = in_block(block, module);
    return modules;
  }
};

struct ModelDescription {
  std::string family;
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t key_value_heads = 0;
  int64_t head_size = 0;
  int64_t mlp_width = 0;
  int64_t max_positions = 0;
  std::vector<BlockDescription> blocks;

  std::optional<RotaryDescription> rotary;  // Without it, positions are learned and max_positions is a hard limit.
  kernels::Activation activation = kernels::Activation::silu;
  bool gated_mlp = true;
  bool layer_norm = false;  // Otherwise RMSNorm.
  float norm_epsilon = 0;
  bool query_key_norm = false;
  bool query_key_value_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool tied_head = false;
  std::optional<int64_t> padding_token;  // Its row gets no gradient from the lookup, as in torch.nn.Embedding.

  float embedding_dropout = 0;
  float attention_dropout = 0;
  float residual_dropout = 0;

  float initial_deviation = 0;
  float residual_initial_deviation = 0;  // Of the matrices that write to the residual stream.

  ModuleNames names;
  bool linears_transposed_in_files = false;  // GPT-2's Conv1D is [in, out].

  int64_t query_width() const { return heads * head_size; }
  int64_t key_width() const { return key_value_heads * head_size; }
};

}  // namespace drover
