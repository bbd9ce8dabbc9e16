// Reading files that come from strangers, in time and memory that their size bounds. docs/limits.md lists the limits.
#pragma once

#include <string>
#include <string_view>

#include "base/files.h"
#include "base/json_fwd.h"

namespace drover {

constexpr int max_json_depth = 64;  // Copying and printing recurse.

// As read_file, but throws InputError past `mebibytes`, also for a pipe or a device that never ends. `kind` is what
// the file should be, such as "a config".
std::string read_file_within(const fs::path& path, size_t mebibytes, std::string_view kind, std::string_view remedy);

// Throws InputError where brackets nest deeper than max_json_depth. `start` is the place of the text: with a line, the
// error has one too.
void check_json_depth(std::string_view text, const Place& start);

// Parses `text`, from the file at `path`, in linear time. Throws InputError with the line of a syntax error.
Json parse_json_file(std::string_view text, const fs::path& path);

}  // namespace drover
