// Jinja's tests: what may follow `is`.
#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"

namespace drover::data::jinja {
namespace {

Value verdict(const Call& call, bool holds) {
  call.expect_no_arguments();
  return Value::boolean(holds);
}

template <Type... types>
Value has_type(Call& call) {
  return verdict(call, (call.self.is(types) || ...));
}

template <bool wanted>
Value is_boolean(Call& call) {
  return verdict(call, call.self.is(Type::boolean) && call.self.truthy() == wanted);
}

template <Comparison comparison>
Value compares(Call& call) {
  return Value::boolean(compare(comparison, call.self, call.only_argument("other"), call.budget()));
}

template <bool upper>
Value has_case(Call& call) {
  return verdict(call, has_only_case(to_string_value(call.self, call.budget()).str(), upper, call.budget()));
}

bool leaves_remainder(const Call& call, const Value& divisor, int64_t remainder) {
  return equals(compute(Arithmetic::modulo, call.self, divisor, call.budget()), Value::integer(remainder),
                call.budget());
}

Value is_sequence(Call& call) {
  if (!call.self.is(Type::list)) return has_type<Type::text, Type::dict, Type::undefined>(call);
  return verdict(call, call.self.list().kind != List::Kind::generator && call.self.list().kind != List::Kind::view);
}

Value is_same(Call& call) {
  const Value other = call.only_argument("other");
  if (call.self.type() != other.type() || other.is(Type::undefined)) return Value::boolean(false);
  return Value::boolean(other.is_number() ? equals(call.self, other, call.budget())
                                          : call.self.identity() == other.identity());
}

constexpr NamedBuiltin tests[] = {
    {"defined", [](Call& call) { return verdict(call, !call.self.is(Type::undefined)); }},
    {"undefined", has_type<Type::undefined>},
    {"none", has_type<Type::none>},
    {"boolean", has_type<Type::boolean>},
    {"true", is_boolean<true>},
    {"false", is_boolean<false>},
    {"integer", has_type<Type::integer>},
    {"float", has_type<Type::real>},
    {"number", has_type<Type::boolean, Type::integer, Type::real>},
    {"string", has_type<Type::text>},
    {"mapping", has_type<Type::dict>},
    {"iterable", has_type<Type::text, Type::list, Type::dict, Type::loop, Type::undefined>},
    {"sequence", is_sequence},
    {"callable", has_type<Type::callable, Type::loop, Type::undefined>},
    {"escaped", [](Call& call) { return verdict(call, call.self.is_markup()); }},
    {"lower", has_case<false>},
    {"upper", has_case<true>},
    {"even", [](Call& call) { return verdict(call, leaves_remainder(call, Value::integer(2), 0)); }},
    {"odd", [](Call& call) { return verdict(call, leaves_remainder(call, Value::integer(2), 1)); }},
    {"divisibleby", [](Call& call) { return Value::boolean(leaves_remainder(call, call.only_argument("num"), 0)); }},
    {"sameas", is_same},
    {"in", compares<Comparison::in>},
    {"==", compares<Comparison::equal>},
    {"eq", compares<Comparison::equal>},
    {"equalto", compares<Comparison::equal>},
    {"!=", compares<Comparison::not_equal>},
    {"ne", compares<Comparison::not_equal>},
    {"<", compares<Comparison::less>},
    {"lt", compares<Comparison::less>},
    {"lessthan", compares<Comparison::less>},
    {"<=", compares<Comparison::less_equal>},
    {"le", compares<Comparison::less_equal>},
    {">", compares<Comparison::greater>},
    {"gt", compares<Comparison::greater>},
    {"greaterthan", compares<Comparison::greater>},
    {">=", compares<Comparison::greater_equal>},
    {"ge", compares<Comparison::greater_equal>},
};

}  // namespace

Builtin find_test(std::string_view name) {
  if (const NamedBuiltin* found = find_builtin(tests, name)) return found->function;
  if (name == "filter" || name == "test") refuse("the test " + in_quotes(name));
  return nullptr;
}

}  // namespace drover::data::jinja
