// The metrics by which a run is judged.
#pragma once

#include <string>
#include <vector>

#include "base/json_fwd.h"

namespace drover::train {

// Of the fields of `metrics`: the scores of `eval_metrics`, and then the objective's own figure, on held-out data where
// there is any. For a language model that figure is the loss.
std::vector<std::string> lead_metrics(const Json& metrics);

std::string title_of(const std::string& metric);
inline bool is_lower_better(const std::string& metric) { return metric == "loss" || metric == "eval_loss"; }

std::string describe_result(const Json& metrics);  // "eval_score/exact 0.85, eval_loss 0.12"

}  // namespace drover::train
