// Lays command-line flags over the settings of a file.
#pragma once

#include "config/table.h"

namespace drover::config {

// A flag replaces the value at its dotted path, and a later flag replaces an earlier one.
void apply_flags(const std::vector<std::string>& words, const Table& table, Value& root, Findings& findings);

// Whether one of `words` is a flag for the top-level `key`, under that name, or for a part of it.
bool flags_set(const std::vector<std::string>& words, std::string_view key);

}  // namespace drover::config
