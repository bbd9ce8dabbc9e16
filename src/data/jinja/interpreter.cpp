#include "data/jinja/interpreter.h"

#include <algorithm>
#include <deque>

#include "data/jinja/builtins.h"
#include "data/jinja/printing.h"

namespace drover::data::jinja {

// A template, a macro call, a block, and each pass of a loop have one. What is set inside does not outlive it.
struct Scope {
  Scope* parent = nullptr;
  std::vector<std::pair<std::string_view, Value>> variables;

  Value* find(std::string_view name) {
    for (auto& variable : variables) {
      if (variable.first == name) return &variable.second;
    }
    return nullptr;
  }

  void set(std::string_view name, Value value) {
    if (Value* known = find(name)) {
      *known = std::move(value);
    } else {
      variables.emplace_back(name, std::move(value));
    }
  }
};

namespace {

using Kind = Node::Kind;

enum class Flow { onward, break_loop, continue_loop };

// One pass of a loop, and the source that it is about.
struct Pass {
  Value item;
  Source source = no_source;
};

Source source_of(const Value& item) {
  if (item.is(Type::dict)) return item.dict().stands_for;
  if (item.is(Type::list) && item.list().items.size() == 2) {  // A source paired with something, such as its index.
    for (const Value& part : item.list().items) {
      if (part.is(Type::dict) && part.dict().stands_for != no_source) return part.dict().stands_for;
    }
  }
  return no_source;
}

class Interpreter {
 public:
  Interpreter(const Dict& variables, const std::tm& now) : globals_(variables), run_{.now = now} {}

  int line() const { return line_; }

  Text capture(const Node& body, Scope* parent) {
    const InnerScope scope(*this, parent);
    Text out;
    execute(body, out);
    return out;
  }

 private:
  // Makes a new scope current for as long as it lives.
  class InnerScope {
   public:
    InnerScope(Interpreter& owner, Scope* parent) : owner_(owner), outer_(owner.scope_) {
      if (owner.used_scopes_ == owner.scopes_.size()) owner.scopes_.emplace_back();
      owner.scope_ = &owner.scopes_[owner.used_scopes_++];
      owner.scope_->parent = parent;
    }
    InnerScope(const InnerScope&) = delete;
    InnerScope& operator=(const InnerScope&) = delete;
    ~InnerScope() {
      if (owner_.used_scopes_ > owner_.kept_scopes_) owner_.scopes_[--owner_.used_scopes_].variables.clear();
      owner_.scope_ = outer_;
    }

   private:
    Interpreter& owner_;
    Scope* outer_;
  };

  Budget& budget() { return run_.budget; }

  Nesting enter(const Node& node) {
    line_ = node.line;
    return {run_.depth, max_run_depth, "the depth of calls"};
  }

  Flow execute(const Node& node, Text& out) {
    budget().spend(1);
    const Nesting nesting = enter(node);
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Kind::body:
        for (const Node& statement : children) {
          if (const Flow flow = execute(statement, out); flow != Flow::onward) return flow;
        }
        break;
      case Kind::print:
        append_str(out, evaluate(children[0]), budget());
        break;
      case Kind::branches:
        for (size_t i = 0; i < children.size(); i += 2) {
          if (evaluate(children[i]).truthy()) return execute(children[i + 1], out);
        }
        break;
      case Kind::loop:
        return run_loop(node, out);
      case Kind::assignment:
        assign(children[0], evaluate(children[1]));
        break;
      case Kind::with:
        return run_with(node, out);
      case Kind::macro:
        budget().spend(16);
        kept_scopes_ = used_scopes_;
        scope_->set(node.name(), Value(Callable{.name = node.name(), .macro = &node, .scope = scope_}));
        break;
      case Kind::generation: {
        const size_t begin = out.size();
        const InnerScope scope(*this, scope_);
        execute(children[0], out);
        out.mark_from(begin, Mark::Kind::generation, no_source);
        break;
      }
      default:
        return node.kind == Kind::break_loop ? Flow::break_loop : Flow::continue_loop;
    }
    return Flow::onward;
  }

  void assign(const Node& target, Value value) {
    if (target.kind == Kind::variable) {
      budget().spend(1 + scope_->variables.size() / 8);
      scope_->set(target.name(), std::move(value));
    } else if (target.kind == Kind::attribute) {
      set_entry(evaluate(target.children[0]).entries(), target.value.borrowed(), std::move(value), budget());
    } else {
      std::vector<Value> parts = items_of(value, budget());
      if (parts.size() != target.children.size()) {
        fail("cannot unpack " + std::to_string(parts.size()) + " values into " +
             std::to_string(target.children.size()));
      }
      for (size_t i = 0; i < parts.size(); ++i) assign(target.children[i], std::move(parts[i]));
    }
  }

  Flow run_with(const Node& node, Text& out) {
    std::vector<Value> values;
    for (size_t i = 1; i < node.children.size(); i += 2) values.push_back(evaluate(node.children[i]));
    const InnerScope scope(*this, scope_);
    for (size_t i = 0; i < values.size(); ++i) assign(node.children[2 * i], values[i]);
    return execute(node.children.back(), out);
  }

  Flow run_loop(const Node& node, Text& out) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    const Value over = evaluate(node.children[1]);
    const auto loop = std::make_shared<Loop>();
    const Value loop_value = Value::loop(loop, over);
    std::vector<Value> candidates = items_of(over, budget());
    size_t tested = 0;
    if (condition.kind == Kind::constant && condition.value.truthy()) {
      loop->items.swap(candidates);
    } else {
      loop->pull = [&, outer = scope_] {
        while (tested < candidates.size()) {
          const Value& item = candidates[tested++];
          const InnerScope scope(*this, outer);
          assign(target, item);
          if (!evaluate(condition).truthy()) continue;
          loop->items.push_back(item);
          return true;
        }
        return false;
      };
    }

    bool finished_a_pass = false;  // Jinja runs `else` unless a pass reached the end of the body.
    for (size_t index = 0; loop->has(index); ++index) {
      loop->index = index;
      const Flow flow = run_pass(node, loop_value, out);
      if (flow == Flow::break_loop) break;
      finished_a_pass = finished_a_pass || flow == Flow::onward;
    }
    loop->pull = nullptr;
    if (finished_a_pass) return Flow::onward;
    const InnerScope scope(*this, scope_);
    return execute(node.children[4], out);
  }

  Flow run_pass(const Node& node, const Value& loop, Text& out) {
    const InnerScope scope(*this, scope_);
    const Value item = loop.as_loop().items[loop.as_loop().index];
    scope_->set("loop", loop);
    assign(node.children[0], item);
    passes_.push_back({item, source_of(item)});
    const size_t begin = out.size();
    const Flow flow = execute(node.children[3], out);
    const Source source = passes_.back().source;
    passes_.pop_back();
    if (source != no_source && out.size() > begin) out.mark_from(begin, Mark::Kind::iteration, source);
    return flow;
  }

  // A loop over indexes is about the source that its index picks.
  Value pick(const Value& object, const Value& key) {
    Value found = get_item(object, key, budget());
    if (!passes_.empty() && key.is_whole() && found.is(Type::dict)) {
      Pass& pass = passes_.back();
      if (pass.source == no_source && equals(pass.item, key, budget())) pass.source = found.dict().stands_for;
    }
    return found;
  }

  Value look_up(const Node& variable) {
    const std::string_view name = variable.name();
    for (Scope* scope = scope_; scope; scope = scope->parent) {
      budget().spend(1 + scope->variables.size() / 8);
      if (const Value* found = scope->find(name)) return *found;
    }
    budget().spend(globals_.entries.size() / 8);
    if (const Value* found = globals_.find(name)) return found->borrowed();
    return find_function(name).value_or(Value::undefined(variable.value.borrowed()));
  }

  Value evaluate(const Node& node) {
    budget().spend(1);
    if (node.kind == Kind::constant) return node.value.borrowed();
    const Nesting nesting = enter(node);
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Kind::variable:
        return look_up(node);
      case Kind::attribute:
        return get_attribute(evaluate(children[0]), node.value.borrowed(), budget());
      case Kind::item: {
        const Value object = evaluate(children[0]);
        return pick(object, evaluate(children[1]));
      }
      case Kind::slice: {
        const std::vector<Value> parts = evaluate_all(children);
        return get_slice(parts[0], parts[1], parts[2], parts[3], budget());
      }
      case Kind::call:
      case Kind::builtin:
        return evaluate_call(node);
      case Kind::captured:
        return Value(capture(children[0], scope_));
      case Kind::negation:
        return Value::boolean(!evaluate(children[0]).truthy());
      case Kind::conjunction:
      case Kind::disjunction: {
        Value left = evaluate(children[0]);
        return left.truthy() == (node.kind == Kind::disjunction) ? std::move(left) : evaluate(children[1]);
      }
      case Kind::choice:
        return evaluate(children[evaluate(children[0]).truthy() ? 1 : 2]);
      case Kind::arithmetic: {
        Value left = evaluate(children[0]);
        const Value right = evaluate(children[1]);
        line_ = node.line;
        return compute(node.arithmetic, std::move(left), right, budget());
      }
      case Kind::sign: {
        const Value operand = evaluate(children[0]);
        if (!operand.is_number()) operand.fail_as("a number");
        return compute(Arithmetic::multiply, operand, node.value, budget());
      }
      case Kind::concat:
        return Value(join_texts(evaluate_all(children), Text(), budget()));
      case Kind::comparisons:
        return Value::boolean(evaluate_chain(children));
      default:
        return evaluate_collection(node);
    }
  }

  std::vector<Value> evaluate_all(const std::vector<Node>& nodes) {
    budget().spend(2 * nodes.size());
    std::vector<Value> values;
    values.reserve(nodes.size());
    for (const Node& node : nodes) values.push_back(evaluate(node));
    return values;
  }

  bool evaluate_chain(const std::vector<Node>& links) {
    Value left = evaluate(links[0]);
    for (size_t i = 1; i < links.size(); ++i) {
      Value right = evaluate(links[i].children[0]);
      if (!compare(links[i].comparison, left, right, budget())) return false;
      left = std::move(right);
    }
    return true;
  }

  Value evaluate_collection(const Node& node) {
    std::vector<Value> items = evaluate_all(node.children);
    if (node.kind != Kind::dict) {
      return Value(List{std::move(items), node.kind == Kind::tuple ? List::Kind::tuple : List::Kind::list});
    }
    Dict dict;
    for (size_t i = 0; i < items.size(); i += 2) set_entry(dict, items[i], items[i + 1], budget());
    return Value(std::move(dict));
  }

  void add_keywords(const Dict& named, Call& call) {
    const auto written = call.keywords;
    budget().spend(named.entries.size() * (1 + written.size()));
    for (const auto& [key, value] : named.entries) {
      const std::string_view name = key.str();
      if (std::ranges::any_of(written, [&](const auto& other) { return other.first == name; })) {
        fail("the argument " + in_quotes(name) + " is given twice");
      }
      call.keywords.emplace_back(name, value);
    }
  }

  Value evaluate_call(const Node& node) {
    Call call{run_, {}, evaluate(node.children[0])};
    Value unpacked;  // Owns the names that it gives to `call`.
    budget().spend(node.children.size());
    for (size_t i = 1; i < node.children.size(); ++i) {
      const Node& argument = node.children[i];
      if (argument.kind == Kind::keyword) {
        call.keywords.emplace_back(argument.name(), evaluate(argument.children[0]));
      } else if (argument.kind == Kind::keywords) {
        unpacked = evaluate(argument.children[0]);
        add_keywords(unpacked.dict(), call);
      } else {
        call.positional.push_back(evaluate(argument));
      }
    }
    line_ = node.line;
    if (node.kind == Kind::builtin) {
      if (!node.builtin) fail("no filter or test is named " + in_quotes(node.name()));
      call.name = node.name();
      return node.builtin(call);
    }
    const Value function = std::move(call.self);
    const Callable& callable = function.callable();
    call.name = callable.name;
    call.self = callable.self;
    return callable.macro ? call_macro(callable, call) : callable.builtin(call);
  }

  Value call_macro(const Callable& macro, const Call& call) {
    const std::span parameters(macro.macro->children.begin(), macro.macro->children.end() - 1);
    if (call.positional.size() > parameters.size()) fail("too many arguments for " + in_quotes(call.name));
    const std::span remaining = parameters.subspan(call.positional.size());
    budget().spend(parameters.size() * (1 + (parameters.size() + call.keywords.size()) / 8));
    const InnerScope scope(*this, macro.scope);
    for (size_t i = 0; i < call.positional.size(); ++i) scope_->set(parameters[i].name(), call.positional[i]);
    for (const auto& [name, value] : call.keywords) {
      const auto known = std::ranges::find(remaining, name, &Node::name);
      if (known == remaining.end()) fail("unexpected argument " + in_quotes(name) + " for " + in_quotes(call.name));
      scope_->set(known->name(), value);  // The scope may outlive `name`, if that came through `**`.
    }
    for (const Node& parameter : remaining) {
      if (scope_->find(parameter.name())) continue;
      scope_->set(parameter.name(), Value::undefined(parameter.value.borrowed()));
      if (!parameter.children.empty()) scope_->set(parameter.name(), evaluate(parameter.children[0]));
    }
    Text out;
    execute(macro.macro->children.back(), out);
    return Value(std::move(out));
  }

  const Dict& globals_;
  Run run_;
  std::deque<Scope> scopes_;
  size_t used_scopes_ = 0;
  size_t kept_scopes_ = 0;  // A macro may outlive the scopes that it sees, so these stay until the end.
  Scope* scope_ = nullptr;
  std::vector<Pass> passes_;
  int line_ = 1;
};

}  // namespace

Text interpret(const Node& root, const Dict& variables, const std::tm& now) {
  Interpreter interpreter(variables, now);
  try {
    return interpreter.capture(root, nullptr);
  } catch (Error& error) {
    error.line = interpreter.line();
    throw;
  }
}

}  // namespace drover::data::jinja
