// Whether QAT's and LISA's settings suit a model.
#pragma once

#include "config/config.h"
#include "plan/parameter_table.h"

namespace drover {

// Throws InputError. `table` is the whole model's.
void check_techniques(const Config& config, const ParameterTable& table);

}  // namespace drover
