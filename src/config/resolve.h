// The rules that span several keys.
#pragma once

#include "config/keys.h"

namespace drover::config {

// Refuses keys that contradict each other, and fills in the fields that follow from others.
void resolve(Draft& draft, Findings& findings);

void refuse_both(const Config& config, std::string_view key, std::string_view other, std::string_view remedy,
                 Findings& findings);
// Does nothing in a run without one.
void refuse_with_adapter(const Config& config, std::string_view key, std::string_view remedy, Findings& findings);
void note_overridden(const Config& config, std::string_view key, std::string_view cause, Findings& findings);

}  // namespace drover::config
