// The answer in a text, in a form that equal answers share.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace drover::train {

// As Python's str.strip().
std::string_view without_surrounding_space(std::string_view text);

// The last number as digits and a power of ten, so that none is rounded: "-1,250.0" gives "-125e1", and zero "0".
// A minus counts unless it joins two things, as in "3-4" and "GPT-4".
std::optional<std::string> last_number_in(std::string_view text);

}  // namespace drover::train
