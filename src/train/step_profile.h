// `profile_step`
#pragma once

#include <functional>

#include "run/loaded_model.h"

namespace drover {

// Runs `step`, and leaves this rank's trace and table in `output_dir`/profile.
void profile_step(const LoadedModel& model, const std::function<void()>& step);

}  // namespace drover
