// A training run from its config to its export.
#pragma once

#include "comm/job.h"
#include "config/config.h"
#include "train/events.h"

namespace drover::train {

// Checks the settings, the data, the plan and the files' headers, and only then loads weights. Leaves the export, the
// checkpoints, the metrics and the resolved settings in `output_dir`. An earlier export there stays until the new one
// is whole.
// Returns the last step.
int64_t train(config::Config config, const comm::Job& job, bool overwrite, const TrainingEvents& events);

}  // namespace drover::train
