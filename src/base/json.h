// Small JSON files: model and tokenizer settings, indexes, manifests.
#pragma once

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/json_fwd.h"

namespace drover {

// Reads a file that holds one JSON object. Throws InputError with the line of a syntax error. Python's `Infinity`
// becomes {"__float__": "Infinity"}, which `write_json_file` writes as the bare word again.
Json read_json_object(const fs::path& path);

// On one line, whatever bytes its texts hold.
std::string json_line(const Json& json);

// Writes indented JSON, atomically.
void write_json_file(const fs::path& path, const Json& value);

}  // namespace drover
