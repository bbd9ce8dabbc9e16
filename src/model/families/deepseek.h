// What DeepSeek's models and those that follow them have in common.
#pragma once

#include "model/families/expert_settings.h"

namespace drover::model {

struct DeepseekExpertDefaults {
  int64_t count = 0;
  std::optional<int64_t> per_token;
  int64_t intermediate_size = 0;
  int64_t shared = 1;
};

// With their shared experts, and without the router's settings.
ExpertsSpec read_deepseek_experts(Settings& config, const Transformer& parts, const DeepseekExpertDefaults& defaults);

// The first blocks have the MLP, and the others the experts. Layers for multi-token prediction, which are numbered as
// further blocks, are passed through.
ModelSpec stack_dense_then_sparse(Settings& config, Transformer parts, const LayerSpec& attention,
                                  const ExpertsSpec& experts, int64_t default_dense_blocks);

}  // namespace drover::model
