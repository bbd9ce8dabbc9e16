// Arguments, the global functions, and the methods of everything but strings.
#include "data/jinja/builtins.h"

#include <algorithm>
#include <cmath>

#include "data/jinja/operators.h"

namespace drover::data::jinja {
namespace {

constexpr size_t max_range_items = 100'000;  // The limit of Jinja's sandbox.

Value make_range(Call& call) {
  const auto [first, second, step] = call.bind({{"start"}, {"stop", Value::none()}, {"step", Value::integer(1)}});
  const bool from_zero = call.positional.size() == 1;
  const int64_t stop = (from_zero ? first : second).as_integer();
  const int64_t stride = step.as_integer();
  if (stride == 0) fail("the step of a range is zero");
  List range{.kind = List::Kind::range};
  for (int64_t i = from_zero ? 0 : first.as_integer(); stride > 0 ? i < stop : i > stop;) {
    if (range.items.size() == max_range_items) exceed("the length of a range", max_range_items);
    range.items.push_back(Value::integer(i));
    if (__builtin_add_overflow(i, stride, &i)) break;
  }
  call.budget().spend(range.items.size());
  return Value(std::move(range));
}

Dict dict_of_arguments(Call& call) {
  if (call.positional.size() > 1) fail(in_quotes(call.name) + " takes at most one argument without a name");
  Dict dict;
  if (!call.positional.empty() && call.positional[0].is(Type::dict)) {
    dict.entries = call.positional[0].dict().entries;
  } else if (!call.positional.empty()) {
    for (const Value& pair : items_of(call.positional[0], call.budget())) {
      const std::vector<Value> parts = items_of(pair, call.budget());
      if (parts.size() != 2) fail(in_quotes(call.name) + " needs pairs of a key and a value");
      set_entry(dict, parts[0], parts[1], call.budget());
    }
  }
  for (const auto& [name, value] : call.keywords) {
    call.budget().spend_bytes(name.size());
    set_entry(dict, Value::string(name), value, call.budget());
  }
  call.budget().spend(8 + 4 * dict.entries.size());
  return dict;
}

Value format_now(Call& call) {
  const std::string format = call.only_argument("format").str();
  call.budget().spend(64 + 16 * format.size());
  // Python fills in these three itself, and its local time has no zone.
  std::string prepared;
  for (size_t i = 0; i < format.size(); ++i) {
    const std::string pair = format.substr(i, format[i] == '%' ? 2 : 1);
    i += pair.size() - 1;
    if (pair != "%z" && pair != "%Z") prepared += pair == "%f" ? "000000" : pair;
  }
  std::string text(256 + 16 * prepared.size(), '\0');
  // With a flag, as in %^Z, the zone would still be printed, and its name is the value of $TZ.
  std::tm now = call.run.now;
  now.tm_zone = nullptr;
  now.tm_isdst = -1;
  text.resize(std::strftime(text.data(), text.size(), prepared.c_str(), &now));
  return Value::string(text);
}

[[noreturn]] Value raise_exception(Call& call) {
  const Value message = call.only_argument("message");
  throw Error(message.is(Type::text) ? message.str() : message.type_name(), Error::Cause::raised);
}

[[noreturn]] Value refuse_call(Call& call) { refuse("the function " + in_quotes(call.name)); }

constexpr NamedBuiltin functions[] = {
    {"range", make_range},
    {"dict", [](Call& call) { return Value(dict_of_arguments(call)); }},
    {"namespace",
     [](Call& call) { return Value::name_space(call.run.namespaces.emplace_back(dict_of_arguments(call))); }},
    {"raise_exception", raise_exception},
    {"strftime_now", format_now},
    {"cycler", refuse_call},
    {"joiner", refuse_call},
    {"lipsum", refuse_call},
};

template <bool keys>
Value view_of_dict(Call& call) {
  call.expect_no_arguments();
  List view{.kind = List::Kind::view};
  for (const auto& [key, value] : call.self.dict().entries) view.items.push_back(keys ? key : value);
  call.budget().spend(2 * view.items.size());
  return Value(std::move(view));
}

Value copy_of_self(Call& call) {
  call.expect_no_arguments();
  return call.self;
}

constexpr NamedBuiltin dict_methods[] = {
    {"get",
     [](Call& call) {
       const auto [key, fallback] = call.bind({{"key"}, {"default", Value::none()}});
       const Value* entry = find_entry(call.self.dict(), key, call.budget());
       return entry ? *entry : fallback;
     }},
    {"items",
     [](Call& call) {
       call.expect_no_arguments();
       return Value(entries_as_pairs(call.self.dict(), List::Kind::view, call.budget()));
     }},
    {"keys", view_of_dict<true>},
    {"values", view_of_dict<false>},
    {"copy", copy_of_self},
    {"fromkeys", refuse_call},
};

constexpr NamedBuiltin list_methods[] = {
    {"index",
     [](Call& call) {
       const Value wanted = call.only_argument("value");
       const std::vector<Value>& items = call.self.list().items;
       const auto found = std::ranges::find_if(items, [&](auto& item) { return equals(item, wanted, call.budget()); });
       if (found == items.end()) fail("'index' did not find the value in the list");
       return Value::integer(found - items.begin());
     }},
    {"count",
     [](Call& call) {
       const Value wanted = call.only_argument("value");
       return Value::integer(std::ranges::count_if(call.self.list().items,
                                                   [&](auto& item) { return equals(item, wanted, call.budget()); }));
     }},
    {"copy", copy_of_self},
};

constexpr NamedBuiltin loop_methods[] = {
    {"cycle",
     [](Call& call) {
       if (call.positional.empty()) fail("'cycle' needs values");
       return call.positional[call.self.as_loop().index % call.positional.size()];
     }},
    {"changed", refuse_call},
};

std::span<const NamedBuiltin> methods_of(const Value& object) {
  if (object.is(Type::dict)) return dict_methods;
  if (object.is(Type::text)) return string_methods();
  if (object.is(Type::list)) return list_methods;
  if (object.is(Type::loop)) return loop_methods;
  return {};
}

// Jinja's sandbox hides the methods that change their object.
bool is_forbidden_method(const Value& object, std::string_view name) {
  if (object.is(Type::dict)) {
    return name == "pop" || name == "update" || name == "clear" || name == "setdefault" || name == "popitem";
  }
  return object.is(Type::list) && is_among(name, "append clear extend insert pop remove reverse sort");
}

}  // namespace

void Call::bind_into(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) fail("too many arguments for " + in_quotes(name));
  const std::span<const Parameter> remaining = parameters.subspan(positional.size());
  for (const auto& keyword : keywords) {
    if (std::ranges::find(remaining, keyword.first, &Parameter::name) == remaining.end()) {
      fail("unexpected argument " + in_quotes(keyword.first) + " for " + in_quotes(name));
    }
  }
  std::ranges::copy(positional, values.begin());
  for (size_t i = positional.size(); i < parameters.size(); ++i) {
    const auto given = std::ranges::find_if(keywords, [&](auto& each) { return each.first == parameters[i].name; });
    if (given == keywords.end() && !parameters[i].fallback) {
      fail(in_quotes(name) + " needs the argument " + in_quotes(parameters[i].name));
    }
    values[i] = given == keywords.end() ? *parameters[i].fallback : given->second;
  }
}

const NamedBuiltin* find_builtin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : &*found;
}

bool is_among(std::string_view name, std::string_view words) {
  for (size_t at = 0; at < words.size();) {
    const size_t end = std::min(words.find(' ', at), words.size());
    if (words.substr(at, end - at) == name) return true;
    at = end + 1;
  }
  return false;
}

std::optional<Value> find_function(std::string_view name) {
  const NamedBuiltin* found = find_builtin(functions, name);
  if (!found) return std::nullopt;
  return Value(Callable{found->name, found->function});
}

std::optional<Value> find_method(const Value& object, const Value& name) {
  if (const NamedBuiltin* found = find_builtin(methods_of(object), name.str())) {
    return Value(Callable{found->name, found->function, object});
  }
  if (is_forbidden_method(object, name.str())) return Value::undefined(name);
  return std::nullopt;
}

int64_t truncate_to_integer(const Value& number) {
  if (number.is_whole()) return number.as_integer();
  if (!(std::abs(number.as_real()) < 0x1p63)) refuse("an integer beyond 64 bits");
  return static_cast<int64_t>(number.as_real());
}

List entries_as_pairs(const Dict& dict, List::Kind kind, Budget& budget) {
  budget.spend(8 * dict.entries.size());
  List pairs{.kind = kind};
  for (const auto& [key, value] : dict.entries) pairs.items.emplace_back(List{{key, value}, List::Kind::tuple});
  return pairs;
}

}  // namespace drover::data::jinja
