// Looking inside values: iteration, attributes, items and slices.
#include <algorithm>
#include <optional>

#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/unicode.h"

namespace drover::data::jinja {
namespace {

bool can_index(const Value& value) {
  return value.is(Type::text) ||
         (value.is(Type::list) && value.list().kind != List::Kind::generator && value.list().kind != List::Kind::view);
}

int64_t loop_length(Loop& loop) {
  loop.has(SIZE_MAX);
  return std::ssize(loop.items);
}

std::optional<Value> loop_attribute(Loop& loop, std::string_view name) {
  const auto index = static_cast<int64_t>(loop.index);
  if (name == "index0") return Value::integer(index);
  if (name == "index") return Value::integer(index + 1);
  if (name == "first") return Value::boolean(index == 0);
  if (name == "last") return Value::boolean(!loop.has(index + 1));
  if (name == "length") return Value::integer(loop_length(loop));
  if (name == "revindex") return Value::integer(loop_length(loop) - index);
  if (name == "revindex0") return Value::integer(loop_length(loop) - index - 1);
  if (name == "previtem" && index > 0) return loop.items[index - 1];
  if (name == "nextitem" && loop.has(index + 1)) return loop.items[index + 1];
  if (name == "depth") return Value::integer(1);
  if (name == "depth0") return Value::integer(0);
  return std::nullopt;
}

// What Python's getattr finds.
std::optional<Value> own_attribute(const Value& object, const Value& name, Budget& budget) {
  if (object.is(Type::undefined)) object.fail_as("a value with attributes");
  if (object.is(Type::name_space)) {
    const Value* entry = find_entry(object.entries(), name, budget);
    return entry ? std::optional(*entry) : std::nullopt;
  }
  if (object.is(Type::loop)) {
    if (std::optional<Value> found = loop_attribute(object.as_loop(), name.str())) return found;
  }
  return find_method(object, name);
}

Value slice_of_text(const Value& text, size_t begin, size_t end, Budget& budget) {
  budget.spend(4 + text.text().marks().size());
  return Value(text.text().slice(begin, end), text.is_markup());
}

}  // namespace

std::vector<Value> items_of(const Value& value, Budget& budget) {
  std::vector<Value> items;
  if (value.is(Type::list)) {
    const List& list = value.list();
    items.assign(list.items.begin() + static_cast<ptrdiff_t>(list.consumed), list.items.end());
    if (list.kind == List::Kind::generator) list.consumed = list.items.size();
  } else if (value.is(Type::dict)) {
    for (const auto& entry : value.dict().entries) items.push_back(entry.first);
  } else if (value.is(Type::text)) {
    if (value.text().size() > max_list_items) exceed("the length of a list", max_list_items);
    for (size_t at = 0; at < value.text().size();) {
      const size_t begin = at;
      next_character(value.str(), at);
      items.push_back(slice_of_text(value, begin, at, budget));
    }
  } else if (!value.is(Type::undefined)) {
    value.fail_as("something to loop over");
  }
  budget.spend(items.size());
  return items;
}

int64_t length_of(const Value& value, Budget& budget) {
  if (value.is(Type::text)) {
    budget.spend_bytes(value.text().size());
    return static_cast<int64_t>(count_characters(value.str()));
  }
  if (value.is(Type::list) && value.list().kind != List::Kind::generator) return std::ssize(value.list().items);
  if (value.is(Type::dict)) return std::ssize(value.dict().entries);
  if (value.is(Type::loop)) return loop_length(value.as_loop());
  if (!value.is(Type::undefined)) value.fail_as("something with a length");
  return 0;
}

const Value* find_entry(const Dict& dict, const Value& key, Budget& budget) {
  if (key.is(Type::text)) {
    budget.spend_bytes(dict.entries.size() * (2 + key.text().size() / 8));
    return dict.find(key.str());
  }
  if (key.is(Type::dict) || (key.is(Type::list) && key.list().kind == List::Kind::list)) key.fail_as("a key");
  for (const auto& entry : dict.entries) {
    if (equals(entry.first, key, budget)) return &entry.second;
  }
  return nullptr;
}

void set_entry(Dict& dict, Value key, Value value, Budget& budget) {
  if (const Value* known = find_entry(dict, key, budget)) {
    *const_cast<Value*>(known) = std::move(value);
  } else {
    dict.entries.emplace_back(std::move(key), std::move(value));
  }
}

Value get_attribute(const Value& object, const Value& name, Budget& budget) {
  if (std::optional<Value> found = own_attribute(object, name, budget)) return std::move(*found);
  const Value* entry = object.is(Type::dict) ? find_entry(object.dict(), name, budget) : nullptr;
  return entry ? *entry : Value::undefined(name);
}

Value get_item(const Value& object, const Value& key, Budget& budget) {
  if (object.is(Type::undefined)) object.fail_as("a value with items");
  if (object.is(Type::dict) && !key.is(Type::dict) && !(key.is(Type::list) && key.list().kind == List::Kind::list)) {
    if (const Value* entry = find_entry(object.dict(), key, budget)) return *entry;
  }
  if (key.is(Type::text)) return own_attribute(object, key, budget).value_or(Value::undefined(key));
  if (!key.is_whole() || !can_index(object)) return {};
  const int64_t length = length_of(object, budget);
  const int64_t index = key.as_integer() + (key.as_integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return Value::undefined(Value::string("item " + std::to_string(key.as_integer())));
  if (object.is(Type::list)) return object.list().items[index];
  const size_t begin = offset_of_character(object.str(), index);
  size_t end = begin;
  next_character(object.str(), end);
  return slice_of_text(object, begin, end, budget);
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step, Budget& budget) {
  if (!can_index(object)) object.fail_as("a string or a list");
  const int64_t length = length_of(object, budget);
  const int64_t stride = step.is(Type::none) ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) fail("the step of a slice is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (given.is(Type::none)) return fallback;
    return std::clamp(given.as_integer() + (given.as_integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = bound(start, stride > 0 ? lowest : highest);
  const int64_t last = bound(stop, stride > 0 ? highest : lowest);
  if (object.is(Type::text) && stride == 1) {
    return slice_of_text(object, offset_of_character(object.str(), first),
                         offset_of_character(object.str(), std::max(first, last)), budget);
  }

  const std::vector<Value> characters = object.is(Type::text) ? items_of(object, budget) : std::vector<Value>();
  const std::vector<Value>& all = object.is(Type::text) ? characters : object.list().items;
  std::vector<Value> picked;
  for (int64_t i = first; stride > 0 ? i < last : i > last; i += stride) picked.push_back(all[i]);
  budget.spend(2 * picked.size());
  if (object.is(Type::list)) return Value(List{std::move(picked), object.list().kind, object.list().source});
  return Value(join_texts(picked, Text(), budget), object.is_markup());
}

}  // namespace drover::data::jinja
