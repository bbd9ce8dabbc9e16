// The loss on held-out data.
#pragma once

#include "report/metrics.h"
#include "train/loaded_model.h"

namespace drover {

// Every target weighs the same, whatever the batching. Dropout is off. Unset if a stop signal cut it short.
std::optional<Evaluation> evaluate(const LoadedModel& model, const SampleSet& samples);

}  // namespace drover
