#include "data/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "data/jinja/error.h"

namespace drover::data::jinja {

Value::Value(Text text, bool markup)
    : type_(Type::text), markup_(markup), object_(std::make_shared<Text>(std::move(text))) {}

Value::Value(List list) : type_(Type::list) {
  if (list.items.size() > max_list_items) exceed("the length of a list", max_list_items);
  for (const Value& item : list.items) hold(item);
  object_ = std::make_shared<List>(std::move(list));
}

Value::Value(Dict dict) : type_(Type::dict) {
  for (const auto& [key, value] : dict.entries) {
    hold(key);
    hold(value);
  }
  object_ = std::make_shared<Dict>(std::move(dict));
}

Value::Value(Callable callable) : type_(Type::callable) {
  hold(callable.self);
  object_ = std::make_shared<Callable>(std::move(callable));
}

Value Value::undefined(const Value& name) {
  Value value;
  if (name.is(Type::text)) value.object_ = name.object_;
  return value;
}

Value Value::unsigned_integer(uint64_t value) {
  if (std::in_range<int64_t>(value)) return integer(static_cast<int64_t>(value));
  Value large = real(static_cast<double>(value));
  large.object_ = std::make_shared<Text>(std::to_string(value));
  return large;
}

Value Value::real(double value) { return {Type::real, std::bit_cast<int64_t>(value)}; }

Value Value::name_space(Dict& entries) {
  Value value(Type::name_space, 0);
  value.object_ = std::shared_ptr<void>(std::shared_ptr<void>(), &entries);
  return value;
}

Value Value::loop(std::shared_ptr<Loop> loop, const Value& over) {
  Value value(Type::loop, 0);
  value.hold(over);
  value.object_ = std::move(loop);
  return value;
}

Value Value::borrowed() const {
  Value copy(type_, bits_);
  copy.markup_ = markup_;
  copy.depth_ = depth_;
  copy.object_ = std::shared_ptr<void>(std::shared_ptr<void>(), object_.get());
  return copy;
}

bool Value::truthy() const {
  switch (type_) {
    case Type::undefined:
    case Type::none:
      return false;
    case Type::boolean:
    case Type::integer:
    case Type::real:
      return as_real() != 0;
    case Type::text:
      return text().size() > 0;
    case Type::list:
      return list().kind == List::Kind::generator || !list().items.empty();
    case Type::dict:
      return !dict().entries.empty();
    default:
      return true;
  }
}

std::string Value::type_name() const {
  constexpr std::array types = {"an undefined value", "none", "a boolean", "an integer",  "a float",
                                "a string",           "",     "a mapping", "a namespace", "a loop",
                                "a function"};
  constexpr std::array lists = {"a list", "a tuple", "a range", "a view of a mapping", "a generator"};
  return is(Type::list) ? lists[static_cast<size_t>(list().kind)] : types[static_cast<size_t>(type_)];
}

int64_t Value::as_integer() const {
  if (!is_whole()) fail_as("an integer");
  return bits_;
}

double Value::as_real() const {
  if (!is_number()) fail_as("a number");
  return is(Type::real) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

void Value::fail_as(std::string_view expected) const {
  if (is(Type::undefined) && object_) fail(in_quotes(static_cast<const Text*>(object_.get())->str()) + " is undefined");
  fail("expected " + std::string(expected) + " but got " + type_name());
}

void Value::hold(const Value& inner) {
  if (inner.depth_ >= max_value_depth) exceed("the nesting of a value", max_value_depth);
  depth_ = std::max<uint16_t>(depth_, inner.depth_ + 1);
}

const Value* Dict::find(std::string_view key) const {
  for (const auto& entry : entries) {
    if (entry.first.is(Type::text) && entry.first.str() == key) return &entry.second;
  }
  return nullptr;
}

bool Loop::has(size_t position) {
  while (position >= items.size()) {
    if (!pull || !pull()) return false;
  }
  return true;
}

}  // namespace drover::data::jinja
