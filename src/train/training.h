// The one training loop.
#pragma once

#include "config/config.h"

namespace drover {

// Checks the settings, the data and the files' headers, and only then loads weights. Leaves the export, the metrics and
// the resolved settings in `output_dir`. An earlier export there stays until the new one is whole.
void train(const Config& config, bool overwrite);

}  // namespace drover
