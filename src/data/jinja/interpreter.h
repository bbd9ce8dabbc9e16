// Runs the tree of a template.
#pragma once

#include <ctime>

#include "data/jinja/syntax.h"

namespace drover::data::jinja {

Text interpret(const Node& root, const Dict& variables, const std::tm& now);

}  // namespace drover::data::jinja
