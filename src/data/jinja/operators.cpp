// Comparisons and arithmetic.
#include "data/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "data/jinja/formatting.h"
#include "data/jinja/printing.h"
#include "data/jinja/unicode.h"

namespace drover::data::jinja {
namespace {

[[noreturn]] void fail_on_types(std::string_view verb, const Value& left, const Value& right) {
  if (left.is(Type::undefined)) left.fail_as("a value");
  if (right.is(Type::undefined)) right.fail_as("a value");
  fail("cannot " + std::string(verb) + " " + left.type_name() + " and " + right.type_name());
}

bool is_list_or_tuple(const Value& value) {
  return value.is(Type::list) && (value.list().kind == List::Kind::list || value.list().kind == List::Kind::tuple);
}

bool are_like_sequences(const Value& left, const Value& right) {
  return is_list_or_tuple(left) && right.is(Type::list) && left.list().kind == right.list().kind;
}

std::partial_ordering order(const Value& left, const Value& right, Budget& budget) {
  budget.spend(1);
  if (left.is_whole() && right.is_whole()) return left.as_integer() <=> right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() <=> right.as_real();
  if (left.is(Type::text) && right.is(Type::text)) {
    budget.spend_bytes(std::min(left.text().size(), right.text().size()));
    return left.str() <=> right.str();
  }
  if (!are_like_sequences(left, right)) fail_on_types("order", left, right);
  const std::vector<Value>& first = left.list().items;
  const std::vector<Value>& second = right.list().items;
  for (size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
    if (!equals(first[i], second[i], budget)) return order(first[i], second[i], budget);
  }
  return first.size() <=> second.size();
}

bool contains(const Value& container, const Value& item, Budget& budget) {
  if (container.is(Type::text)) {
    budget.spend_bytes(container.text().size());
    return find_text(container.str(), item.str()) != std::string_view::npos;
  }
  if (container.is(Type::dict)) return find_entry(container.dict(), item, budget) != nullptr;
  return std::ranges::any_of(items_of(container, budget),
                             [&](const Value& each) { return equals(each, item, budget); });
}

[[noreturn]] void overflow() { refuse("an integer beyond 64 bits"); }

int64_t multiply(int64_t left, int64_t right) {
  int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) overflow();
  return product;
}

int64_t raise(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = multiply(result, base);
    if (exponent > 1) base = multiply(base, base);
  }
  return result;
}

int64_t compute_whole(Arithmetic operation, int64_t left, int64_t right) {
  int64_t result = 0;
  switch (operation) {
    case Arithmetic::add:
      if (__builtin_add_overflow(left, right, &result)) overflow();
      return result;
    case Arithmetic::subtract:
      if (__builtin_sub_overflow(left, right, &result)) overflow();
      return result;
    case Arithmetic::multiply:
      return multiply(left, right);
    case Arithmetic::power:
      return raise(left, right);
    default:
      if (right == -1) return operation == Arithmetic::modulo ? 0 : multiply(left, -1);
      // C++ rounds towards zero, Python downwards.
      const bool adjust = left % right != 0 && (left < 0) != (right < 0);
      return operation == Arithmetic::modulo ? left % right + (adjust ? right : 0) : left / right - adjust;
  }
}

double compute_real(Arithmetic operation, double left, double right) {
  switch (operation) {
    case Arithmetic::add:
      return left + right;
    case Arithmetic::subtract:
      return left - right;
    case Arithmetic::multiply:
      return left * right;
    case Arithmetic::divide:
      return left / right;
    case Arithmetic::power:
      if (!std::isfinite(std::pow(left, right))) fail("the power is not a finite real number");
      return std::pow(left, right);
    default:
      double remainder = std::fmod(left, right);
      if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
      return operation == Arithmetic::modulo ? std::copysign(remainder, right) : std::round((left - remainder) / right);
  }
}

Value compute_numbers(Arithmetic operation, const Value& left, const Value& right) {
  const bool divides =
      operation == Arithmetic::divide || operation == Arithmetic::floor_divide || operation == Arithmetic::modulo;
  if (divides && right.as_real() == 0) fail("division by zero");
  const bool gives_fraction =
      operation == Arithmetic::divide || (operation == Arithmetic::power && right.as_real() < 0);
  if (left.is_whole() && right.is_whole() && !gives_fraction) {
    return Value::integer(compute_whole(operation, left.as_integer(), right.as_integer()));
  }
  return Value::real(compute_real(operation, left.as_real(), right.as_real()));
}

Value add_texts(Value left, const Value& right, Budget& budget) {
  const bool markup = left.is_markup() || right.is_markup();
  if (markup) left = escape_html(left, budget);
  if (!left.unshared_text()) {
    budget.spend_bytes(left.text().footprint());
    left = Value(left.text(), markup);
  }
  budget.spend_bytes(right.text().footprint());
  left.unshared_text()->append(markup ? escape_html(right, budget).text() : right.text());
  return left;
}

Value repeat(const Value& sequence, int64_t times, Budget& budget) {
  if (sequence.is(Type::text)) {
    Text result;
    for (int64_t i = 0; i < times && sequence.truthy(); ++i) result.append(sequence.text());
    budget.spend_bytes(result.footprint());
    budget.spend(result.size() / std::max<size_t>(sequence.text().size(), 1));
    return Value(std::move(result), sequence.is_markup());
  }
  const std::vector<Value>& items = sequence.list().items;
  List result{.kind = sequence.list().kind};
  for (int64_t i = 0; i < times && !items.empty() && result.items.size() <= max_list_items; ++i) {
    result.items.insert(result.items.end(), items.begin(), items.end());
  }
  budget.spend(2 * result.items.size());
  return Value(std::move(result));
}

}  // namespace

bool equals(const Value& left, const Value& right, Budget& budget) {
  budget.spend(1);
  if (left.is_number() && right.is_number()) return std::is_eq(order(left, right, budget));
  if (left.type() != right.type()) return false;
  if (left.is(Type::undefined) || left.identity() == right.identity()) return true;
  if (left.is(Type::text)) return left.text().size() == right.text().size() && std::is_eq(order(left, right, budget));
  if (left.is(Type::list)) {
    return left.list().kind == right.list().kind && left.list().kind != List::Kind::generator &&
           std::ranges::equal(left.list().items, right.list().items,
                              [&](const Value& a, const Value& b) { return equals(a, b, budget); });
  }
  return left.is(Type::dict) && left.dict().entries.size() == right.dict().entries.size() &&
         std::ranges::all_of(left.dict().entries, [&](const auto& entry) {
           const Value* other = find_entry(right.dict(), entry.first, budget);
           return other && equals(entry.second, *other, budget);
         });
}

bool compare(Comparison comparison, const Value& left, const Value& right, Budget& budget) {
  switch (comparison) {
    case Comparison::equal:
      return equals(left, right, budget);
    case Comparison::not_equal:
      return !equals(left, right, budget);
    case Comparison::less:
      return std::is_lt(order(left, right, budget));
    case Comparison::less_equal:
      return std::is_lteq(order(left, right, budget));
    case Comparison::greater:
      return std::is_gt(order(left, right, budget));
    case Comparison::greater_equal:
      return std::is_gteq(order(left, right, budget));
    default:
      return contains(right, left, budget) == (comparison == Comparison::in);
  }
}

Value compute(Arithmetic operation, Value left, const Value& right, Budget& budget) {
  if (left.is(Type::real) || right.is(Type::real)) budget.spend(16);  // fmod is slow where exponents lie far apart.
  if (left.is_number() && right.is_number()) return compute_numbers(operation, left, right);
  if (operation == Arithmetic::add) {
    if (left.is(Type::text) && right.is(Type::text)) return add_texts(std::move(left), right, budget);
    if (!are_like_sequences(left, right)) fail_on_types("add", left, right);
    List sum{left.list().items, left.list().kind};
    sum.items.insert(sum.items.end(), right.list().items.begin(), right.list().items.end());
    budget.spend(2 * sum.items.size());
    return Value(std::move(sum));
  }
  if (operation == Arithmetic::multiply) {
    const Value& sequence = left.is_whole() ? right : left;
    const Value& times = left.is_whole() ? left : right;
    if (times.is_whole() && (sequence.is(Type::text) || is_list_or_tuple(sequence))) {
      return repeat(sequence, times.as_integer(), budget);
    }
  }
  if (operation == Arithmetic::modulo && left.is(Type::text)) return format_with_percent(left, right, budget);
  fail_on_types("do arithmetic on", left, right);
}

}  // namespace drover::data::jinja
