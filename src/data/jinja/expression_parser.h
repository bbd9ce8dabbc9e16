// Reads tokens, and builds the trees of expressions with Jinja's precedence.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/jinja/lexer.h"
#include "data/jinja/syntax.h"

namespace drover::data::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  int line() const { return peek().line; }

 protected:
  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  bool at(std::string_view word, size_t ahead = 0) const;  // A name or a symbol.
  bool skip(std::string_view word);
  void expect(std::string_view word);
  const Token& expect(Token::Kind kind, std::string_view what);
  [[noreturn]] void fail_expecting(std::string_view what) const;

  Node node(Node::Kind kind, Value value = {}) const;
  Node constant(Value value) const { return node(Node::Kind::constant, std::move(value)); }
  Node named(Node::Kind kind);  // Takes the name.
  Node around(Node::Kind kind, Node child) const;
  Nesting nest() { return {depth_, max_syntax_depth / 4, "the nesting of the template"}; }

  Node expression();
  // Expressions with commas between them make a tuple. Where `if` means something else, `with_choice` is false.
  Node expressions(bool with_choice = true);
  Node filter(Node input);

  // Inside a condition, Jinja looks up a filter only when it is reached.
  int open_conditions_ = 0;
  int open_macros_ = 0;

 private:
  Node disjunction();
  Node conjunction();
  Node negation();
  Node comparisons();
  Node arithmetic(int level);
  Node concatenation();
  Node unary(bool with_filters);
  Node primary();
  Node variable();
  Node collection(Node::Kind kind, std::string_view closer);
  Node postfix(Node object);
  Node subscript(Node object);
  Node test(Node input);
  Node builtin(Node input, bool is_test);
  Node with_arguments(Node call);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace drover::data::jinja
