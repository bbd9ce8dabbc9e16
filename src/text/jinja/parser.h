// Builds the tree of a whole template.
#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace drover::jinja {

Node parse(std::string_view source);

}  // namespace drover::jinja
