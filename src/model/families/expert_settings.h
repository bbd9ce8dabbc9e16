// Readers of the keys of config.json that families with experts have in common.
#pragma once

#include "model/experts/experts.h"
#include "model/families/family.h"

namespace drover::model {

// The number of experts, and how many a token takes.
ExpertsSpec read_expert_counts(Settings& config, const std::string& count_key, std::optional<int64_t> count,
                               std::optional<int64_t> per_token,
                               const std::string& per_token_key = "num_experts_per_tok");
// The same, with the load-balancing loss as transformers applies it.
ExpertsSpec read_experts(Settings& config, const std::string& count_key, int64_t count, int64_t per_token);

// `n_group` and `topk_group`.
void read_expert_groups(Settings& config, const ops::ExpertGroups& defaults, ExpertsSpec& experts);

struct BiasedRouterDefaults {
  double scale = 1;
  ops::ExpertGroups groups;
};
// DeepSeek-V3's router: sigmoid scores, and a stored bias that only steers the choice.
void read_biased_router(Settings& config, const BiasedRouterDefaults& defaults, ExpertsSpec& experts);

// A gated MLP in `module`, with the experts' activation.
MlpSpec shared_expert(const ExpertsSpec& experts, const std::string& module, int64_t intermediate_size);

// Qwen's `decoder_sparse_step` and `mlp_only_layers`: whether a block has experts.
std::function<bool(int64_t block)> read_sparse_blocks(Settings& config);

}  // namespace drover::model
