// Pieces of messages: suggestions for misspelt names, and amounts as people read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace drover {

// Insertions, deletions, changes and swaps of neighbours that turn one into the other.
size_t edit_distance(std::string_view from, std::string_view to);

// The candidate closest to `name`, the first on a tie; empty if there are none.
std::string nearest_name(std::string_view name, const std::vector<std::string>& candidates);

std::string trimmed(std::string_view text);  // Without spaces, tabs and line ends on either side.

std::string format_count(int64_t count);      // 1,234,567
std::string format_bytes(int64_t bytes);      // 1.2 GiB
std::string format_duration(double seconds);  // 45s, 3m05s, 2h07m

}  // namespace drover
