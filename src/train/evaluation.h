// The loss on held-out data.
#pragma once

#include "data/prepare.h"
#include "report/metrics.h"
#include "train/loaded_model.h"

namespace drover {

// Over all sets together, and for each of several, whatever the batching. Dropout is off. Unset if a stop signal cut it
// short.
std::optional<Evaluation> evaluate(const LoadedModel& model, const std::vector<EvaluationSet>& sets);

}  // namespace drover
