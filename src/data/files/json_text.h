// Parses the JSON of data records, and keeps each number's spelling for when it is wanted as text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json_fwd.h"

namespace drover::data {

constexpr size_t max_json_depth = 128;  // Templates and copies recurse.

// Throws InputError with the first line that is not UTF-8. `start` is where `text` begins.
void require_utf8(std::string_view text, const Place& start);

// Parses one object or array. `subject` names it in errors. A number that is not a plain 64-bit integer is held as
// a binary value with its spelling: scalar_text() and with_plain_numbers() read those. Python's NaN becomes null.
Json parse_json(std::string_view text, const Place& place, std::string_view subject);

// A string's content, or a number or truth value as it was written. Unset for null, arrays and objects.
std::optional<std::string> scalar_text(const Json& value);

// `value` as a template should see it: with the numbers that Python would have read.
Json with_plain_numbers(Json value, const Place& place);

}  // namespace drover::data
