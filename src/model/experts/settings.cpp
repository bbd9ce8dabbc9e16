#include "model/experts/settings.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/log.h"

namespace drover::model {

const ExpertsSpec* find_experts(const ModelSpec& model) {
  const std::vector<const ExpertsSpec*> all = model.layers<ExpertsSpec>();
  return all.empty() ? nullptr : all.front();
}

int64_t count_expert_blocks(const ModelSpec& model) { return std::ssize(model.layers<ExpertsSpec>()); }

void apply_expert_settings(const config::Config& config, ModelSpec& model) {
  model.change_layers<ExpertsSpec>([&](ExpertsSpec& experts) {
    experts.aux_loss_coef = config.router_aux_loss_coef.value_or(experts.aux_loss_coef);
    experts.capacity_factor = config.expert_capacity_factor;
    if (experts.aux_loss_coef == 0 || !experts.router.uses_sigmoid) return;
    throw InputError(
        config.place_of("router_aux_loss_coef"),
        fmt::format("the load-balancing loss needs a softmax, and the routers of {} use a sigmoid", model.family),
        "Remove `router_aux_loss_coef`");
  });
  if (const ExpertsSpec* experts = find_experts(model)) {
    const Json asked = Json::parse(config.overrides_of_model_config.text).value("router_aux_loss_coef", Json());
    if (!asked.is_number() || asked == experts->aux_loss_coef) return;
    return log_note(
        fmt::format("the balancing loss weighs {}. `router_aux_loss_coef` in `overrides_of_model_config` "
                    "counts only with `output_router_logits: true`, and the top-level key wins",
                    experts->aux_loss_coef));
  }
  for (const auto& [key, is_asked] : {std::pair{"router_aux_loss_coef", config.router_aux_loss_coef > 0},
                                      {"expert_capacity_factor", config.expert_capacity_factor.has_value()},
                                      {"expert_parallel_size", config.expert_parallel_size > 1}}) {
    if (!is_asked) continue;
    throw InputError(config.place_of(key),
                     fmt::format("`{}` is for experts, and this {} model has none", key, model.family), "Remove it");
  }
}

}  // namespace drover::model
