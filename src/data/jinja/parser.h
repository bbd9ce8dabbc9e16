// Builds the tree of a whole template.
#pragma once

#include <string_view>

#include "data/jinja/syntax.h"

namespace drover::data::jinja {

Node parse(std::string_view source);

}  // namespace drover::data::jinja
