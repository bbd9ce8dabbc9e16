// The tree that the parser builds and the interpreter walks.
#pragma once

#include <string>
#include <vector>

#include "data/jinja/operators.h"
#include "data/jinja/value.h"

namespace drover::data::jinja {

struct Node {
  // Each kind with its children.
  enum class Kind {
    // Expressions.
    constant,     // None: `value`.
    variable,     // None: `value` is the name.
    list,         // Items.
    tuple,        // Items.
    dict,         // Key, value, key, value...
    attribute,    // Object; `value` is the name.
    item,         // Object, key.
    slice,        // Object, start, stop, step.
    call,         // Function, arguments.
    builtin,      // Input, arguments: a filter or a test. `value` is the name.
    keyword,      // A named argument's value, or a macro parameter's default if it has one. `value` is the name.
    keywords,     // The mapping after `**`, which is the last argument.
    captured,     // A body, whose output is the value.
    negation,     // Operand.
    conjunction,  // Left, right.
    disjunction,  // Left, right.
    choice,       // Condition, value, other value.
    arithmetic,   // Left, right.
    sign,         // Operand; `value` is 1 or -1.
    concat,       // Parts.
    comparisons,  // First operand, then a `comparison` for each link of the chain.
    comparison,   // Right operand.
    // Statements.
    body,           // Statements.
    print,          // Expression.
    branches,       // Condition, body, condition, body...
    loop,           // Target, items, condition, body, else body.
    assignment,     // Target, expression.
    with,           // Target, expression, target, expression..., body.
    macro,          // Parameters, body. `value` is the name.
    generation,     // Body.
    break_loop,     // None.
    continue_loop,  // None.
  };

  Kind kind = Kind::constant;
  int line = 0;
  int depth = 1;
  Value value;
  std::vector<Node> children;
  Builtin builtin = nullptr;  // Null for a name that Jinja does not know, which fails only if it is reached.
  Arithmetic arithmetic{};
  Comparison comparison{};

  const std::string& name() const { return value.str(); }

  Node& add(Node child) {
    if (child.depth >= max_syntax_depth) exceed("the nesting of the template", max_syntax_depth);
    if (child.depth >= depth) depth = child.depth + 1;
    children.push_back(std::move(child));
    return *this;
  }
};

}  // namespace drover::data::jinja
