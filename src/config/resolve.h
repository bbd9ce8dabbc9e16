// The rules that span several keys.
#pragma once

#include "config/keys.h"

namespace drover::config {

// Refuses keys that contradict each other, and fills in the fields that follow from others.
void resolve(Draft& draft, Findings& findings);

}  // namespace drover::config
