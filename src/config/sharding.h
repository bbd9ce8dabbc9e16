// Reads the sharding settings that were written for PyTorch's FSDP and for DeepSpeed.
#pragma once

#include "config/keys.h"

namespace drover::config {

Sharding read_fsdp(const Value& value, Findings& findings);
Sharding read_fsdp_config(const Value& value, Findings& findings);
// The value is a mapping, a file, or the name of one of Axolotl's stock files.
Sharding read_deepspeed(const Value& value, Findings& findings);

}  // namespace drover::config
