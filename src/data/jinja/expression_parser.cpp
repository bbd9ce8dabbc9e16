#include "data/jinja/expression_parser.h"

#include <algorithm>
#include <array>

#include "data/jinja/builtins.h"

namespace drover::data::jinja {
namespace {

using Kind = Node::Kind;

constexpr std::array<std::pair<std::string_view, Comparison>, 7> comparison_words = {{
    {"==", Comparison::equal},
    {"!=", Comparison::not_equal},
    {"<", Comparison::less},
    {"<=", Comparison::less_equal},
    {">", Comparison::greater},
    {">=", Comparison::greater_equal},
    {"in", Comparison::in},
}};

struct ArithmeticSymbol {
  std::string_view symbol;
  int level;  // Higher binds tighter.
  Arithmetic operation;
};

constexpr std::array<ArithmeticSymbol, 7> arithmetic_symbols = {{
    {"+", 0, Arithmetic::add},
    {"-", 0, Arithmetic::subtract},
    {"*", 1, Arithmetic::multiply},
    {"/", 1, Arithmetic::divide},
    {"//", 1, Arithmetic::floor_divide},
    {"%", 1, Arithmetic::modulo},
    {"**", 2, Arithmetic::power},
}};

}  // namespace

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) && token.text == word;
}

bool ExpressionParser::skip(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!skip(word)) fail_expecting(in_quotes(word));
}

const Token& ExpressionParser::expect(Token::Kind kind, std::string_view what) {
  if (peek().kind != kind) fail_expecting(what);
  return take();
}

void ExpressionParser::fail_expecting(std::string_view what) const {
  std::string found = in_quotes(peek().text);
  if (peek().kind == Token::Kind::end) found = "the end of the template";
  if (peek().kind == Token::Kind::string) found = "a string";
  fail("expected " + std::string(what) + " but found " + found);
}

Node ExpressionParser::node(Kind kind, Value value) const {
  return {.kind = kind, .line = line(), .value = std::move(value)};
}

Node ExpressionParser::named(Kind kind) {
  Node result = node(kind);
  result.value = Value::string(expect(Token::Kind::name, "a name").text);
  return result;
}

Node ExpressionParser::around(Kind kind, Node child) const {
  Node result = node(kind);
  result.add(std::move(child));
  return result;
}

Node ExpressionParser::expressions(bool with_choice) {
  const auto one = [&] { return with_choice ? expression() : disjunction(); };
  Node first = one();
  if (!at(",")) return first;
  Node tuple = around(Kind::tuple, std::move(first));
  while (skip(",") && !at(")") && peek().kind != Token::Kind::close_block && peek().kind != Token::Kind::close_print) {
    tuple.add(one());
  }
  return tuple;
}

Node ExpressionParser::expression() {
  const Nesting nesting = nest();
  Node value = disjunction();
  while (skip("if")) {
    Node choice = around(Kind::choice, disjunction());
    choice.add(std::move(value)).add(skip("else") ? expression() : constant({}));
    value = std::move(choice);
  }
  return value;
}

Node ExpressionParser::disjunction() {
  Node left = conjunction();
  while (skip("or")) {
    left = around(Kind::disjunction, std::move(left));
    left.add(conjunction());
  }
  return left;
}

Node ExpressionParser::conjunction() {
  Node left = negation();
  while (skip("and")) {
    left = around(Kind::conjunction, std::move(left));
    left.add(negation());
  }
  return left;
}

Node ExpressionParser::negation() {
  if (!skip("not")) return comparisons();
  const Nesting nesting = nest();
  return around(Kind::negation, negation());
}

Node ExpressionParser::comparisons() {
  Node chain = around(Kind::comparisons, arithmetic(0));
  while (true) {
    const bool negated = at("not") && at("in", 1) && skip("not");
    const auto* word = std::ranges::find_if(comparison_words, [&](const auto& each) { return at(each.first); });
    if (word == comparison_words.end()) break;
    Node link = node(Kind::comparison);
    link.comparison = negated ? Comparison::not_in : word->second;
    take();
    link.add(arithmetic(0));
    chain.add(std::move(link));
  }
  return std::move(chain.children.size() == 1 ? chain.children[0] : chain);
}

Node ExpressionParser::arithmetic(int level) {
  const auto operand = [&] {
    if (level == 0) return concatenation();
    return level == 1 ? arithmetic(2) : unary(true);
  };
  Node left = operand();
  while (true) {
    const auto* found = std::ranges::find_if(arithmetic_symbols,
                                             [&](const auto& each) { return each.level == level && at(each.symbol); });
    if (found == arithmetic_symbols.end()) return left;
    left = around(Kind::arithmetic, std::move(left));
    left.arithmetic = found->operation;
    take();
    left.add(operand());
  }
}

Node ExpressionParser::concatenation() {
  Node first = arithmetic(1);
  if (!at("~")) return first;
  Node parts = around(Kind::concat, std::move(first));
  while (skip("~")) parts.add(arithmetic(1));
  return parts;
}

Node ExpressionParser::unary(bool with_filters) {
  Node result;
  if (at("-") || at("+")) {
    const Nesting nesting = nest();
    result = node(Kind::sign, Value::integer(at("-") ? -1 : 1));
    take();
    result.add(unary(false));
  } else {
    result = postfix(primary());
  }
  while (with_filters) {
    if (skip("|")) {
      result = filter(std::move(result));
    } else if (skip("is")) {
      result = test(std::move(result));
    } else if (at("(")) {
      result = with_arguments(around(Kind::call, std::move(result)));
    } else {
      break;
    }
  }
  return result;
}

Node ExpressionParser::primary() {
  if (peek().kind == Token::Kind::name) return variable();
  if (peek().kind == Token::Kind::number) return constant(take().number);
  if (peek().kind == Token::Kind::string) {
    std::string text;
    while (peek().kind == Token::Kind::string) text += take().text;
    return constant(Value::string(text));
  }
  if (skip("[")) return collection(Kind::list, "]");
  if (skip("{")) return collection(Kind::dict, "}");
  if (!skip("(")) fail_expecting("an expression");
  Node inner = at(")") ? node(Kind::tuple) : expressions();
  expect(")");
  return inner;
}

Node ExpressionParser::variable() {
  if (skip("true") || skip("True")) return constant(Value::boolean(true));
  if (skip("false") || skip("False")) return constant(Value::boolean(false));
  if (skip("none") || skip("None")) return constant(Value::none());
  if (open_macros_ > 0 && (at("varargs") || at("kwargs"))) refuse(in_quotes(peek().text) + " in a macro");
  return named(Kind::variable);
}

Node ExpressionParser::collection(Kind kind, std::string_view closer) {
  Node result = node(kind);
  while (!at(closer)) {
    result.add(expression());
    if (kind == Kind::dict) {
      expect(":");
      result.add(expression());
    }
    if (!skip(",")) break;
  }
  expect(closer);
  return result;
}

Node ExpressionParser::postfix(Node object) {
  while (true) {
    if (skip("[")) {
      object = subscript(std::move(object));
    } else if (at("(")) {
      object = with_arguments(around(Kind::call, std::move(object)));
    } else if (!skip(".")) {
      return object;
    } else if (peek().kind == Token::Kind::number) {
      object = around(Kind::item, std::move(object));
      object.add(primary());
    } else {
      Node attribute = named(Kind::attribute);
      attribute.add(std::move(object));
      object = std::move(attribute);
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  const auto bound = [&] { return at(":") || at("]") ? constant(Value::none()) : expression(); };
  Node result = around(Kind::item, std::move(object));
  result.add(at(":") ? bound() : expressions());
  if (skip(":")) {
    result.kind = Kind::slice;
    result.add(bound());
    result.add(skip(":") ? bound() : constant(Value::none()));
  }
  expect("]");
  return result;
}

Node ExpressionParser::builtin(Node input, bool is_test) {
  if (peek().kind != Token::Kind::name) fail_expecting(is_test ? "the name of a test" : "the name of a filter");
  const Builtin function = is_test ? find_test(peek().text) : find_filter(peek().text);
  if (!function && open_conditions_ == 0) {
    fail(std::string(is_test ? "no test" : "no filter") + " is named " + in_quotes(peek().text));
  }
  Node result = named(Kind::builtin);
  result.builtin = function;
  result.add(std::move(input));
  return result;
}

Node ExpressionParser::filter(Node input) {
  Node result = builtin(std::move(input), false);
  return at("(") ? with_arguments(std::move(result)) : std::move(result);
}

Node ExpressionParser::test(Node input) {
  const bool negated = skip("not");
  Node result = builtin(std::move(input), true);
  const Token::Kind next = peek().kind;
  if (at("(")) {
    result = with_arguments(std::move(result));
  } else if (next == Token::Kind::string || next == Token::Kind::number || at("[") || at("{") ||
             (next == Token::Kind::name && !at("else") && !at("or") && !at("and"))) {
    result.add(postfix(primary()));
  }
  return negated ? around(Kind::negation, std::move(result)) : std::move(result);
}

Node ExpressionParser::with_arguments(Node call) {
  expect("(");
  while (!at(")")) {
    if (at("*")) refuse("passing arguments with '*'");
    if (skip("**")) {
      call.add(around(Kind::keywords, expression()));
      skip(",");
      break;
    }
    if (peek().kind == Token::Kind::name && at("=", 1)) {
      Node keyword = named(Kind::keyword);
      take();
      keyword.add(expression());
      call.add(std::move(keyword));
    } else {
      if (call.children.back().kind == Kind::keyword) fail("an argument without a name follows one with a name");
      call.add(expression());
    }
    if (!skip(",")) break;
  }
  expect(")");
  return call;
}

}  // namespace drover::data::jinja
