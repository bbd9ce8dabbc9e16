// Changes to a config that the API makes for its callers.
#pragma once

#include <drover/drover.h>

#include "config/config.h"

namespace drover::api {

// For running a model without training it: an adapter that the config would only create is left out.
config::Config for_inference(const Settings& settings);

// Unsets the layout's keys, unless they are flags. A result is whole, however its run was laid out.
void leave_out_layout(config::Config& config);

// For messages: "the model NAME", or "the adapter FOLDER on the base model NAME".
std::string describe_weights(const config::Config& config);

}  // namespace drover::api
