// Says where Axolotl would train something else from the same config, and which setting gives its result.
#pragma once

#include "config/config.h"
#include "families/description.h"

namespace drover {

void note_differences_from_axolotl(const Config& config, const ModelDescription& model);

// Without the network: it reads the model's config.json only where that is on this machine, and has a bearing.
void note_differences_from_axolotl(const Config& config);

}  // namespace drover
