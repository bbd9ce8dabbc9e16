#include "data/jinja/template.h"

#include <algorithm>

#include "data/jinja/interpreter.h"
#include "data/jinja/parser.h"

namespace drover::data::jinja {
namespace {

template <typename Predicate>
bool any_node(const Node& node, const Predicate& matches) {
  return matches(node) ||
         std::ranges::any_of(node.children, [&](const Node& child) { return any_node(child, matches); });
}

}  // namespace

Template::Template(std::string_view source) : root_(std::make_shared<Node>(parse(source))) {}

Text Template::render(const Dict& variables, const std::tm& now) const { return interpret(*root_, variables, now); }

bool Template::has_generation_blocks() const {
  return any_node(*root_, [](const Node& node) { return node.kind == Node::Kind::generation; });
}

bool Template::uses_variable(std::string_view name) const {
  return any_node(*root_, [&](const Node& node) { return node.kind == Node::Kind::variable && node.name() == name; });
}

}  // namespace drover::data::jinja
