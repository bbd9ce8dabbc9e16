// The lists `trl.rewards` and `eval_metrics`, whose entries are alike.
#pragma once

#include "config/keys.h"

namespace drover::config {

// Refuses what is not of the form `module.function`.
void check_python_name(const std::string& path, const Place& place, Findings& findings);
// Where such a module is looked for: the `written` folder, or else the config's.
std::string python_folder(const Config& config, const std::optional<std::string>& written);

Field reward_list(std::vector<RewardConfig>& rewards);

// Adds `trl.reward_funcs` to `trl.rewards`, and checks the entries.
void resolve_rewards(Draft& draft, Findings& findings);

Table eval_metric_keys(Draft& draft, const Condition& with_evaluation_data);
void resolve_eval_metrics(Draft& draft, Findings& findings);

// For metrics: each one's `name`, or else its function's, or else the key of its kind. Repeats get _2, _3 and so on.
std::vector<std::string> reward_names(const std::vector<RewardConfig>& rewards);

}  // namespace drover::config
