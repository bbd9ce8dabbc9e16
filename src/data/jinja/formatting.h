// Python's two ways of filling in a format string.
#pragma once

#include "data/jinja/builtins.h"

namespace drover::data::jinja {

// `pattern % values`.
Value format_with_percent(const Value& pattern, const Value& values, Budget& budget);
// `call.self.format(...)`.
Value format_with_braces(Call& call);

}  // namespace drover::data::jinja
