// The loss and the scores on held-out data.
#pragma once

#include "data/prepare.h"
#include "train/objectives/objective.h"

namespace drover::train {

// Over all sets together, and for each of several, whatever the batching. Dropout is off. Unset if a stop signal cut it
// short.
std::optional<Evaluation> evaluate(Objective& objective, const std::vector<data::EvaluationSet>& sets);

}  // namespace drover::train
