#include "model/families/expert_settings.h"

#include <fmt/format.h>

namespace drover::model {

ExpertsSpec read_expert_counts(Settings& config, const std::string& count_key, std::optional<int64_t> count,
                               std::optional<int64_t> per_token, const std::string& per_token_key) {
  constexpr int64_t most = 1024;
  ExpertsSpec experts{.count = config.size(count_key, count), .per_token = config.size(per_token_key, per_token)};
  if (experts.count > most) {
    throw config.error(count_key, fmt::format("is {}", experts.count), fmt::format("Use at most {} experts", most));
  }
  if (experts.per_token > experts.count) {
    throw config.error(per_token_key, fmt::format("is {}", experts.per_token),
                       fmt::format("Make it at most `{}`, which is {}", count_key, experts.count));
  }
  return experts;
}

ExpertsSpec read_experts(Settings& config, const std::string& count_key, int64_t count, int64_t per_token) {
  ExpertsSpec experts = read_expert_counts(config, count_key, count, per_token);
  const double balancing = config.number("router_aux_loss_coef", 0.001);
  if (balancing < 0) throw config.error("router_aux_loss_coef", "is negative", "Make it 0 or more");
  experts.aux_loss_coef = config.flag("output_router_logits", false) ? balancing : 0;
  return experts;
}

void read_expert_groups(Settings& config, const ops::ExpertGroups& defaults, ExpertsSpec& experts) {
  const ops::ExpertGroups groups{config.size("n_group", defaults.count), config.size("topk_group", defaults.per_token),
                                 defaults.scores_summed};
  require_divides(config, "n_group", groups.count, "n_routed_experts", experts.count);
  const int64_t in_group = experts.count / groups.count;
  if (in_group < groups.scores_summed)
    throw config.error("n_group", "leaves one expert in a group", "Make it at most half the number of experts");
  if (groups.per_token > groups.count || groups.per_token * in_group < experts.per_token) {
    throw config.error(
        "topk_group", fmt::format("is {}", groups.per_token),
        fmt::format("Make it from {} to {}", divide_rounding_up(experts.per_token, in_group), groups.count));
  }
  experts.router.groups = groups;
}

void read_biased_router(Settings& config, const BiasedRouterDefaults& defaults, ExpertsSpec& experts) {
  RouterSpec& router = experts.router;
  router.uses_sigmoid = true;
  router.selection_bias_name = router.name + ".e_score_correction_bias";
  router.epsilon = config.flag("norm_topk_prob", true) ? std::optional(1e-20F) : std::nullopt;
  router.scale = static_cast<float>(config.positive("routed_scaling_factor", defaults.scale));
  read_expert_groups(config, defaults.groups, experts);
}

MlpSpec shared_expert(const ExpertsSpec& experts, const std::string& module, int64_t intermediate_size) {
  return {.intermediate_size = intermediate_size,
          .activation = experts.activation,
          .input_names = {module + ".gate_proj", module + ".up_proj"},
          .output_name = module + ".down_proj"};
}

std::function<bool(int64_t block)> read_sparse_blocks(Settings& config) {
  return [step = config.size("decoder_sparse_step", 1), dense = config.integers("mlp_only_layers")](int64_t block) {
    return (block + 1) % step == 0 && std::ranges::count(dense, block) == 0;
  };
}

}  // namespace drover::model
