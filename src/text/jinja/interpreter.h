// Runs the tree of a template.
#pragma once

#include <ctime>

#include "text/jinja/syntax.h"

namespace drover::jinja {

Text interpret(const Node& root, const Dict& variables, const std::tm& now);

}  // namespace drover::jinja
