// A model as plain data. Families fill this in; nothing else knows one family from another.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/types.h"

namespace drover {

struct RotaryDescription {
  std::vector<float> inverse_frequencies;  // One for each pair of features that turns, from the head's start.
  float magnitude = 1;                     // Multiplies cosine and sine.
  // LongRoPE: a document that reaches position `long_from` has these frequencies throughout. Empty without it.
  std::vector<float> long_inverse_frequencies;
  int64_t long_from = 0;

  bool operator==(const RotaryDescription&) const = default;
};

// What a norm multiplies its result by.
enum class Gain { weight, one_plus_weight, none };

struct BlockDescription {
  int64_t window = 0;  // Keys that a query sees, its own included; 0 for all.
  float attention_scale = 1;
  bool has_experts = false;  // In place of the MLP.
};

// A router sends each token to a few of many gated MLPs.
struct ExpertsDescription {
  int64_t count = 0;  // 0 for a dense model.
  int64_t per_token = 0;
  int64_t width = 0;
  bool weights_sum_to_one = true;  // Otherwise a token's experts weigh what the softmax over all gave them.
  double balancing = 0;            // The balancing loss's coefficient.
  std::optional<double> capacity_factor;

  // The most tokens of a row that one expert takes.
  int64_t capacity(int64_t row_tokens) const {
    if (!capacity_factor) return row_tokens;
    const double even = static_cast<double>(row_tokens * per_token) / static_cast<double>(count);
    constexpr double rounding = 1e-9;  // 1.1 x 10 is 11, not 12.
    return static_cast<int64_t>(std::ceil(std::min<double>(*capacity_factor * even * (1 - rounding), row_tokens)));
  }
};

// Module names as in transformers. A list is several matrices that are multiplied as one.
struct ModuleNames {
  std::string embedding;
  std::string position_embedding;
  std::string blocks;
  std::string final_norm;
  std::string head = "lm_head";
  std::string step_head = "score";  // What a process reward model has in its place.

  // Within a block.
  std::string attention_norm;
  std::vector<std::string> query_key_value;
  std::string query_norm;
  std::string key_norm;
  std::string attention_output;
  std::string attention_output_norm;  // Empty unless the branch's result is normalised too.
  std::string mlp_norm;               // In a parallel block, it may be the attention's.
  std::vector<std::string> mlp_input;
  std::string mlp_output;
  std::string mlp_output_norm;
  std::string router;
  std::string experts;

  // Within an expert.
  std::vector<std::string> expert_input;
  std::string expert_output;

  std::string optional_prefix;       // Files saved without the head lack it.
  std::vector<std::string> buffers;  // Endings of tensors in older files that are not weights.

  std::string in_block(int64_t block, const std::string& module) const {
    return blocks + "." + std::to_string(block) + "." + module;
  }
  std::vector<std::string> in_block(int64_t block, std::vector<std::string> modules) const {
    for (std::string& module : modules) module = in_block(block, module);
    return modules;
  }
  // For `in_block`.
  std::vector<std::string> in_expert(int64_t expert, std::vector<std::string> modules) const {
    for (std::string& module : modules) module.insert(0, experts + "." + std::to_string(expert) + ".");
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
  ExpertsDescription experts;

  std::optional<RotaryDescription> rotary;  // Without it, positions are learned and max_positions is a hard limit.
  std::optional<RotaryDescription> window_rotary;  // If blocks with a window have their own.
  kernels::Activation activation = kernels::Activation::silu;
  bool gated_mlp = true;
  bool layer_norm = false;  // Otherwise RMSNorm.
  Gain norm_gain = Gain::weight;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  bool embedding_norm = false;   // Without a gain.
  bool parallel_blocks = false;  // Attention and MLP read the same input, and their sum has one dropout.
  float attention_branch_scale = 1;
  float attention_cap = 0;  // Scores become cap x tanh(score / cap); 0 for none.
  float logit_cap = 0;      // The same for logits.
  bool query_key_norm = false;
  bool query_key_value_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool tied_head = false;
  bool scalar_head = false;              // It gives a token one number, a reward or a value, in place of logits.
  bool judges_steps = false;             // The scalar head has a bias, and two numbers: the logits of wrong and right.
  std::optional<int64_t> padding_token;  // Its row gets no gradient from the lookup, as in torch.nn.Embedding.

  float embedding_dropout = 0;
  float attention_dropout = 0;
  float residual_dropout = 0;
  float head_dropout = 0;

  float initial_deviation = 0;
  float attention_output_deviation = 0;  // These two matrices write to the residual stream.
  float mlp_output_deviation = 0;
  bool starts_as_pytorch = false;  // Matrices are instead uniform within 1 / sqrt(columns), as in torch.nn.Linear.

  ModuleNames names;
  bool linears_transposed_in_files = false;  // GPT-2's Conv1D is [in, out].
  // Falcon's one matrix for Q, K and V has each key/value head behind its own query heads.
  bool heads_grouped_in_files = false;
  bool fused_is_one_for_muon = false;  // Otherwise it takes Q, K, V, gate and up apart, however they are stored.

  int64_t query_width() const { return heads * head_size; }
  int64_t key_width() const { return key_value_heads * head_size; }
  int64_t blocks_with_experts() const { return std::ranges::count_if(blocks, &BlockDescription::has_experts); }
};

}  // namespace drover
