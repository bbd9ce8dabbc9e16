// The filters on lists and mappings.
#include <algorithm>
#include <charconv>
#include <numeric>

#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"

namespace drover::data::jinja {
namespace {

Value generator(std::vector<Value> items) { return Value(List{std::move(items), List::Kind::generator}); }

// Follows an `attribute` argument such as "function.name" or 0. None means the item itself.
Value follow(Value item, const Value& path, Budget& budget, const Value& fallback = Value::none()) {
  if (path.is(Type::none)) return item;
  if (!path.is(Type::text)) return get_item(item, path, budget);
  const std::string_view parts = path.str();
  for (size_t at = 0; at <= parts.size();) {
    const std::string_view part = parts.substr(at, parts.find('.', at) - at);
    uint32_t index = 0;
    const bool numeric = !part.empty() && std::from_chars(part.begin(), part.end(), index).ptr == part.end();
    budget.spend_bytes(part.size());
    const Value key = part.size() == parts.size() ? path : Value::string(part);
    item = get_item(item, numeric ? Value::integer(index) : key, budget);
    if (item.is(Type::undefined) && !fallback.is(Type::none)) item = fallback;
    at += part.size() + 1;
  }
  return item;
}

std::vector<Value> followed_items(const Call& call, const Value& path) {
  std::vector<Value> items = items_of(call.self, call.budget());
  for (Value& item : items) item = follow(item, path, call.budget());
  return items;
}

// Items, each with the key that orders it.
struct KeyedItems {
  std::vector<Value> items;
  std::vector<Value> keys;

  KeyedItems(std::vector<Value> all, const Value& path, const Value& case_sensitive, Budget& budget)
      : items(std::move(all)) {
    for (const Value& item : items) {
      const Value key = follow(item, path, budget);
      keys.push_back(key.is(Type::text) && !case_sensitive.truthy() ? recase_text(key, Casing::lower, budget) : key);
    }
  }

  bool precedes(size_t a, size_t b, bool descending, Budget& budget) const {
    return !equals(keys[a], keys[b], budget) &&
           compare(descending ? Comparison::greater : Comparison::less, keys[a], keys[b], budget);
  }

  Value sorted(bool descending, Budget& budget) const {
    if (std::ranges::any_of(keys, [](const Value& key) { return key.is_number() && key.as_real() != key.as_real(); })) {
      refuse("sorting a NaN");
    }
    std::vector<size_t> order(items.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](size_t a, size_t b) { return precedes(a, b, descending, budget); });
    List result;
    for (const size_t index : order) result.items.push_back(items[index]);
    return Value(std::move(result));
  }
};

KeyedItems keyed_input(const Call& call) {
  const auto [case_sensitive, path] =
      call.bind({{"case_sensitive", Value::boolean(false)}, {"attribute", Value::none()}});
  return {items_of(call.self, call.budget()), path, case_sensitive, call.budget()};
}

Value sort(Call& call) {
  const Value no = Value::boolean(false);
  const auto [descending, case_sensitive, path] =
      call.bind({{"reverse", no}, {"case_sensitive", no}, {"attribute", Value::none()}});
  if (path.is(Type::text)) call.budget().spend_bytes(path.text().size());
  if (path.is(Type::text) && path.str().find(',') != std::string::npos) refuse("sorting by several attributes");
  return KeyedItems(items_of(call.self, call.budget()), path, case_sensitive, call.budget())
      .sorted(descending.truthy(), call.budget());
}

Value sort_entries(Call& call) {
  const Value no = Value::boolean(false);
  const auto [case_sensitive, by, descending] =
      call.bind({{"case_sensitive", no}, {"by", Value::string("key")}, {"reverse", no}});
  if (by.str() != "key" && by.str() != "value") fail("'dictsort' sorts by key or by value");
  return KeyedItems(entries_as_pairs(call.self.dict(), List::Kind::list, call.budget()).items,
                    Value::integer(by.str() == "value"), case_sensitive, call.budget())
      .sorted(descending.truthy(), call.budget());
}

template <bool largest>
Value extreme(Call& call) {
  const KeyedItems all = keyed_input(call);
  size_t best = 0;
  for (size_t i = 1; i < all.items.size(); ++i) {
    if (all.precedes(i, best, largest, call.budget())) best = i;
  }
  return all.items.empty() ? Value() : all.items[best];
}

Value unique(Call& call) {
  const KeyedItems all = keyed_input(call);
  Dict seen;
  std::vector<Value> kept;
  for (size_t i = 0; i < all.items.size(); ++i) {
    set_entry(seen, all.keys[i], {}, call.budget());
    if (seen.entries.size() > kept.size()) kept.push_back(all.items[i]);
  }
  return generator(std::move(kept));
}

// Runs the filter or test that argument `position` names, with the arguments after it.
Value apply_named(const Call& call, size_t position, bool is_test, const Value& input) {
  if (position >= call.positional.size()) fail(in_quotes(call.name) + " needs the name of a filter");
  const Nesting nesting(call.run.depth, max_run_depth, "the depth of calls");
  call.budget().spend(8 + call.positional.size() + call.keywords.size());
  const std::string& name = call.positional[position].str();
  const Builtin function = is_test ? find_test(name) : find_filter(name);
  if (!function) fail(std::string(is_test ? "no test" : "no filter") + " is named " + in_quotes(name));
  const auto rest = call.positional.begin() + static_cast<ptrdiff_t>(position) + 1;
  Call inner{call.run, name, input, {rest, call.positional.end()}, call.keywords};
  return function(inner);
}

Value map(Call& call) {
  if (!call.self.truthy()) return generator({});
  std::vector<Value> items = items_of(call.self, call.budget());
  if (call.positional.empty()) {
    const auto [path, fallback] = call.bind({{"attribute"}, {"default", Value::none()}});
    for (Value& item : items) item = follow(item, path, call.budget(), fallback);
  } else {
    for (Value& item : items) item = apply_named(call, 0, false, item);
  }
  return generator(std::move(items));
}

template <bool keep, bool by_attribute>
Value select(Call& call) {
  if (!call.self.truthy()) return generator({});
  if (by_attribute && call.positional.empty()) fail(in_quotes(call.name) + " needs the name of an attribute");
  constexpr size_t test_position = by_attribute ? 1 : 0;
  std::vector<Value> kept;
  for (const Value& item : items_of(call.self, call.budget())) {
    Value tested = by_attribute ? follow(item, call.positional[0], call.budget()) : item;
    if (call.positional.size() > test_position) tested = apply_named(call, test_position, true, tested);
    if (tested.truthy() == keep) kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value join(Call& call) {
  const auto [separator, path] = call.bind({{"d", Value::string("")}, {"attribute", Value::none()}});
  return Value(join_texts(followed_items(call, path), to_string_value(separator, call.budget()).text(), call.budget()));
}

Value sum(Call& call) {
  auto [path, total] = call.bind({{"attribute", Value::none()}, {"start", Value::integer(0)}});
  if (total.is(Type::text)) fail("'sum' cannot add strings");
  for (const Value& item : followed_items(call, path)) total = compute(Arithmetic::add, total, item, call.budget());
  return total;
}

Value length(Call& call) {
  call.expect_no_arguments();
  return Value::integer(length_of(call.self, call.budget()));
}

Value to_list(Call& call) {
  call.expect_no_arguments();
  return Value(List{items_of(call.self, call.budget())});
}

Value first(Call& call) {
  call.expect_no_arguments();
  if (call.self.is(Type::text)) return get_item(call.self, Value::integer(0), call.budget());
  const Value all = call.self.is(Type::list) ? call.self : to_list(call);
  const List& list = all.list();
  if (list.consumed == list.items.size()) return {};
  return list.items[list.kind == List::Kind::generator ? list.consumed++ : 0];
}

Value last(Call& call) {
  call.expect_no_arguments();
  if (length_of(call.self, call.budget()) == 0) return {};
  if (call.self.is(Type::text)) return get_item(call.self, Value::integer(-1), call.budget());
  return (call.self.is(Type::list) ? call.self : to_list(call)).list().items.back();
}

Value reverse(Call& call) {
  call.expect_no_arguments();
  if (call.self.is(Type::text))
    return get_slice(call.self, Value::none(), Value::none(), Value::integer(-1), call.budget());
  std::vector<Value> items = items_of(call.self, call.budget());
  std::ranges::reverse(items);
  // Jinja cannot walk a generator backwards, so it makes a list of that alone.
  const bool was_generator = call.self.is(Type::list) && call.self.list().kind == List::Kind::generator;
  return Value(List{std::move(items), was_generator ? List::Kind::list : List::Kind::generator});
}

Value entries(Call& call) {
  call.expect_no_arguments();
  if (call.self.is(Type::undefined)) return generator({});
  return Value(entries_as_pairs(call.self.dict(), List::Kind::generator, call.budget()));
}

constexpr NamedBuiltin sequence_filters[] = {
    {"count", length},
    {"dictsort", sort_entries},
    {"first", first},
    {"items", entries},
    {"join", join},
    {"last", last},
    {"length", length},
    {"list", to_list},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", reverse},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
};

}  // namespace

Builtin find_sequence_filter(std::string_view name) {
  const NamedBuiltin* found = find_builtin(sequence_filters, name);
  return found ? found->function : nullptr;
}

}  // namespace drover::data::jinja
