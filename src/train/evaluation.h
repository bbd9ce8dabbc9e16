// The loss on held-out data.
#pragma once

#include "data/prepare.h"
#include "methods/method.h"

namespace drover {

// Over all sets together, and for each of several, whatever the batching. Dropout is off. Unset if a stop signal cut it
// short.
std::optional<Evaluation> evaluate(Method& method, const std::vector<EvaluationSet>& sets);

}  // namespace drover
