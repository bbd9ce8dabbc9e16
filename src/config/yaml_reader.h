// From YAML text to a Value, with aliases and merge keys worked out.
#pragma once

#include "base/files.h"
#include "config/findings.h"
#include "config/value.h"

namespace drover::config {

// Both throw InputError for text that is not one YAML document. Keys written twice go to `findings`.
Value read_yaml_file(const fs::path& path, Findings& findings);
// `origin` is the first line of a file, or a flag.
Value read_yaml(std::string_view text, const Place& origin, Findings& findings);

// A flag's word that opens a list or a mapping as that collection, and any other value as it is.
Value expanded(const Value& value, Findings& findings);

}  // namespace drover::config
