// `profile_step`
#pragma once

#include <functional>

#include "train/step/loaded_model.h"

namespace drover::train {

// Runs `step`, and leaves this rank's trace and table in `output_dir`/profile.
void profile_step(const LoadedModel& model, const std::function<void()>& step);

}  // namespace drover::train
