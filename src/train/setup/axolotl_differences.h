// Says where Axolotl would train something else from the same config, and which setting gives its result.
#pragma once

#include "config/config.h"
#include "model/spec.h"

namespace drover::train {

void note_differences_from_axolotl(const config::Config& config, const model::ModelSpec& model);

// Without the network: it reads the model's config.json only where that is on this machine, and has a bearing.
void note_differences_from_axolotl(const config::Config& config);

}  // namespace drover::train
