// The loss on held-out data, and the steps after which a run measures it.
#pragma once

#include "report/metrics.h"
#include "train/loaded_model.h"

namespace drover {

// Every target weighs the same, whatever the batching. Dropout is off.
Evaluation evaluate(const LoadedModel& model, const SampleSet& samples);

// Step 0 is before training. Unless told otherwise, a run evaluates after each epoch, and always after its last step.
bool is_evaluation_step(const Config& config, const BatchPlan& plan, int64_t step);

}  // namespace drover
