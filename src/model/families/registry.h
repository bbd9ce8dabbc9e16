// The families that Drover has.
#pragma once

#include <map>

#include "model/families/settings.h"
#include "model/spec.h"

namespace drover::model {

using Describe = ModelSpec(Settings& config);

// By the `model_type` of config.json.
const std::map<std::string, Describe*>& families();

}  // namespace drover::model
