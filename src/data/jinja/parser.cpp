#include "data/jinja/parser.h"

#include <utility>

#include "data/jinja/builtins.h"
#include "data/jinja/expression_parser.h"

namespace drover::data::jinja {
namespace {

using Kind = Node::Kind;

class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Reads statements up to a tag among `closers`, and stops at its name. Without closers, reads to the end.
  Node statements(std::string_view closers) {
    const Nesting nesting = nest();
    Node result = node(Kind::body);
    while (peek().kind != Token::Kind::end) {
      const Token& token = take();
      if (token.kind == Token::Kind::data) {
        result.add(around(Kind::print, constant(Value::string(token.text))));
      } else if (token.kind == Token::Kind::open_print) {
        result.add(around(Kind::print, expressions()));
        expect(Token::Kind::close_print, "'}}'");
      } else if (peek().kind == Token::Kind::name && is_among(peek().text, closers)) {
        return result;
      } else {
        result.add(statement(closers));
        expect(Token::Kind::close_block, "'%}'");
      }
    }
    if (!closers.empty()) fail_expecting(last_of(closers));
    return result;
  }

 private:
  static std::string last_of(std::string_view closers) { return in_quotes(closers.substr(closers.rfind(' ') + 1)); }

  Node body(std::string_view closers) {
    skip(":");
    expect(Token::Kind::close_block, "'%}'");
    return statements(closers);
  }

  // A body whose output is a value, or a function's: `break` cannot leave it.
  Node sealed_body(std::string_view closer) {
    const int loops = std::exchange(open_loops_, 0);
    Node result = body(closer);
    take();
    open_loops_ = loops;
    return result;
  }

  Node statement(std::string_view closers) {
    if (skip("if")) return branches();
    if (skip("for")) return loop();
    if (skip("set")) return assignment();
    if (skip("macro")) return macro();
    if (skip("with")) return with();
    if (skip("filter")) return around(Kind::print, filtered_body(true, "endfilter"));
    if (skip("generation")) return around(Kind::generation, sealed_body("endgeneration"));
    if (at("break") || at("continue")) {
      if (open_loops_ == 0) fail(in_quotes(peek().text) + " is not directly inside a loop");
      return node(take().text == "break" ? Kind::break_loop : Kind::continue_loop);
    }
    if (peek().kind != Token::Kind::name) fail_expecting("the name of a tag");
    if (is_among(peek().text, "autoescape block call extends from import include print")) {
      refuse("the tag " + in_quotes(peek().text));
    }
    if (!closers.empty()) fail_expecting("a tag or " + last_of(closers));
    fail("unexpected tag " + in_quotes(peek().text));
  }

  Node branches() {
    Node result = node(Kind::branches);
    ++open_conditions_;
    do {
      result.add(expressions(false));
      result.add(body("elif else endif"));
    } while (skip("elif"));
    if (skip("else")) result.add(constant(Value::boolean(true))).add(body("endif"));
    take();
    --open_conditions_;
    return result;
  }

  Node single_target() {
    const Nesting nesting = nest();
    if (skip("(")) {
      Node inner = target();
      expect(")");
      return inner;
    }
    if (is_among(peek().text, "true false none True False None")) fail("cannot assign to " + in_quotes(peek().text));
    Node name = named(Kind::variable);
    if (!skip(".")) return name;
    Node attribute = named(Kind::attribute);
    attribute.add(std::move(name));
    return attribute;
  }

  Node target() {
    Node first = single_target();
    if (!at(",")) return first;
    Node tuple = around(Kind::tuple, std::move(first));
    while (skip(",") && !at("in") && !at(")")) tuple.add(single_target());
    return tuple;
  }

  Node loop() {
    Node result = around(Kind::loop, target());
    expect("in");
    result.add(expressions(false));
    result.add(skip("if") ? expression() : constant(Value::boolean(true)));
    if (at("recursive")) refuse("a recursive loop");
    ++open_loops_;
    result.add(body("else endfor"));
    --open_loops_;
    result.add(skip("else") ? body("endfor") : node(Kind::body));
    take();
    return result;
  }

  Node assignment() {
    Node result = around(Kind::assignment, target());
    result.add(skip("=") ? expressions() : filtered_body(skip("|"), "endset"));
    return result;
  }

  Node filtered_body(bool has_filter, std::string_view closer) {
    // The filters are written before the body that is their input.
    std::vector<Node> filters;
    for (; has_filter; has_filter = skip("|")) filters.push_back(filter(Node()));
    Node value = around(Kind::captured, sealed_body(closer));
    for (Node& each : filters) {
      std::vector<Node> arguments = std::exchange(each.children, {});
      arguments[0] = std::move(value);
      for (Node& argument : arguments) each.add(std::move(argument));
      value = std::move(each);
    }
    return value;
  }

  Node with() {
    Node result = node(Kind::with);
    while (peek().kind != Token::Kind::close_block) {
      if (!result.children.empty()) expect(",");
      result.add(target());
      expect("=");
      result.add(expression());
    }
    result.add(body("endwith"));
    take();
    return result;
  }

  Node macro() {
    Node result = named(Kind::macro);
    expect("(");
    while (!at(")")) {
      Node parameter = named(Kind::keyword);
      if (skip("=")) parameter.add(expression());
      result.add(std::move(parameter));
      if (!skip(",")) break;
    }
    expect(")");
    ++open_macros_;
    result.add(sealed_body("endmacro"));
    --open_macros_;
    return result;
  }

  int open_loops_ = 0;
};

}  // namespace

Node parse(std::string_view source) {
  Parser parser(tokenize(source));
  try {
    return parser.statements("");
  } catch (Error& error) {
    error.line = parser.line();
    throw;
  }
}

}  // namespace drover::data::jinja
