// The JSON type's name alone, for headers: its definition takes seconds to compile.
#pragma once

#include <nlohmann/json_fwd.hpp>

namespace drover {

// Keeps keys in the order written, as Python does: templates and exported files depend on it.
using Json = nlohmann::ordered_json;

}  // namespace drover
