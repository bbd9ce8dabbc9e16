// The methods of Python's str.
#include <algorithm>

#include "data/jinja/builtins.h"
#include "data/jinja/formatting.h"
#include "data/jinja/operators.h"
#include "data/jinja/printing.h"

namespace drover::data::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

Value part_of(const Value& text, size_t begin, size_t end, Budget& budget) {
  budget.spend(8 + text.text().marks().size() + (end - begin) / bytes_per_step);
  return Value(text.text().slice(begin, end), text.is_markup());
}

// The last `part` that ends by `end`.
size_t find_back(std::string_view text, std::string_view part, size_t end, Budget& budget) {
  for (; end >= part.size(); --end) {
    budget.spend_bytes(part.size());
    if (text.substr(0, end).ends_with(part)) return end - part.size();
  }
  return npos;
}

const std::string& separator_of(const Value& value) {
  if (value.str().empty()) fail("the separator is empty");
  return value.str();
}

template <bool left, bool right>
Value strip(Call& call) {
  return strip_text(call.self, call.bind({{"chars", Value::none()}})[0], left, right, call.budget());
}

template <Casing casing>
Value recase_method(Call& call) {
  call.expect_no_arguments();
  return recase_text(call.self, casing, call.budget());
}

// Takes the first or the last word off bytes [begin, end).
std::pair<size_t, size_t> take_word(std::string_view text, size_t& begin, size_t& end, bool from_right) {
  size_t edge = from_right ? end : begin;
  for (size_t at = edge; from_right ? at > begin : at < end; edge = at) {
    if (is_space(from_right ? previous_character(text, at) : next_character(text, at))) break;
  }
  if (from_right) return {edge, std::exchange(end, skip_spaces_back(text, edge))};
  return {std::exchange(begin, skip_spaces(text, edge)), edge};
}

template <bool from_right>
Value split(Call& call) {
  const auto [separator, limit] = call.bind({{"sep", Value::none()}, {"maxsplit", Value::integer(-1)}});
  const std::string_view text = call.self.str();
  const bool on_spaces = separator.is(Type::none);
  call.budget().spend_bytes(text.size());
  size_t begin = on_spaces && !from_right ? skip_spaces(text, 0) : 0;
  size_t end = on_spaces && from_right ? skip_spaces_back(text, text.size()) : text.size();
  List parts;
  const auto add = [&](size_t from, size_t to) { parts.items.push_back(part_of(call.self, from, to, call.budget())); };
  for (int64_t splits = 0; splits != limit.as_integer(); ++splits) {
    if (on_spaces) {
      if (begin >= end) break;
      const auto [from, to] = take_word(text, begin, end, from_right);
      add(from, to);
      continue;
    }
    const std::string& mark = separator_of(separator);
    const size_t found = from_right ? find_back(text, mark, end, call.budget()) : find_text(text, mark, begin);
    if (found == npos) break;
    if (from_right) {
      add(found + mark.size(), std::exchange(end, found));
    } else {
      add(std::exchange(begin, found + mark.size()), found);
    }
  }
  if (!on_spaces || begin < end) add(begin, end);
  if (from_right) std::ranges::reverse(parts.items);
  return Value(std::move(parts));
}

template <bool from_right>
Value partition(Call& call) {
  const Value argument = call.only_argument("sep");
  const std::string& separator = separator_of(argument);
  const std::string_view text = call.self.str();
  Budget& budget = call.budget();
  size_t begin = from_right ? find_back(text, separator, text.size(), budget) : find_text(text, separator);
  size_t end = begin + separator.size();
  if (begin == npos) begin = end = from_right ? 0 : text.size();
  return Value(List{{part_of(call.self, 0, begin, budget), part_of(call.self, begin, end, budget),
                     part_of(call.self, end, text.size(), budget)},
                    List::Kind::tuple});
}

// The arguments that the searching methods share: what to look for, and in which characters.
struct Search {
  Value wanted;
  std::string_view window;
  int64_t skipped = 0;
  bool possible = true;

  explicit Search(Call& call) : window(call.self.str()) {
    const auto [first, start, stop] = call.bind({{"sub"}, {"start", Value::none()}, {"end", Value::none()}});
    wanted = first;
    if (start.is(Type::none) && stop.is(Type::none)) return;
    const int64_t length = length_of(call.self, call.budget());
    const auto position = [&](const Value& given, int64_t fallback) {
      if (given.is(Type::none)) return fallback;
      return std::max<int64_t>(given.as_integer() + (given.as_integer() < 0 ? length : 0), 0);
    };
    skipped = position(start, 0);
    const int64_t last = std::min(position(stop, length), length);
    possible = skipped <= last;
    window = window.substr(0, offset_of_character(window, last));
    window.remove_prefix(offset_of_character(window, skipped));
  }
};

template <bool at_end>
Value has_affix(Call& call) {
  const Search search(call);
  const auto matches = [&](const Value& affix) {
    call.budget().spend_bytes(affix.text().size());
    return search.possible && (at_end ? search.window.ends_with(affix.str()) : search.window.starts_with(affix.str()));
  };
  const bool several = search.wanted.is(Type::list) && search.wanted.list().kind == List::Kind::tuple;
  return Value::boolean(several ? std::ranges::any_of(search.wanted.list().items, matches) : matches(search.wanted));
}

template <bool from_right, bool required>
Value find(Call& call) {
  const Search search(call);
  const std::string& part = search.wanted.str();
  call.budget().spend_bytes(search.window.size());
  const size_t found =
      from_right ? find_back(search.window, part, search.window.size(), call.budget()) : find_text(search.window, part);
  if (found != npos && search.possible) {
    return Value::integer(search.skipped + static_cast<int64_t>(count_characters(search.window.substr(0, found))));
  }
  if (required) fail(in_quotes(call.name) + " did not find the text");
  return Value::integer(-1);
}

Value count(Call& call) {
  const Search search(call);
  const std::string& part = search.wanted.str();
  call.budget().spend_bytes(search.window.size());
  if (!search.possible) return Value::integer(0);
  if (part.empty()) return Value::unsigned_integer(count_characters(search.window) + 1);
  int64_t total = 0;
  for (size_t at = 0; (at = find_text(search.window, part, at)) != npos; at += part.size()) ++total;
  call.budget().spend(total);
  return Value::integer(total);
}

template <bool at_end>
Value remove_affix(Call& call) {
  const std::string affix = call.only_argument("affix").str();
  const std::string& text = call.self.str();
  call.budget().spend_bytes(affix.size());
  if (!(at_end ? text.ends_with(affix) : text.starts_with(affix))) return call.self;
  return part_of(call.self, at_end ? 0 : affix.size(), text.size() - (at_end ? affix.size() : 0), call.budget());
}

template <bool (*predicate)(char32_t)>
Value all_characters(Call& call) {
  call.expect_no_arguments();
  const std::string& text = call.self.str();
  call.budget().spend_bytes(4 * text.size());
  for (size_t at = 0; at < text.size();) {
    if (!predicate(next_character(text, at))) return Value::boolean(false);
  }
  return Value::boolean(!text.empty());
}

template <bool upper>
Value only_case(Call& call) {
  call.expect_no_arguments();
  return Value::boolean(has_only_case(call.self.str(), upper, call.budget()));
}

Value join_method(Call& call) {
  std::vector<Value> items = items_of(call.only_argument("iterable"), call.budget());
  for (Value& item : items) {
    if (!item.is(Type::text)) item.fail_as("a string");
    if (call.self.is_markup()) item = escape_html(item, call.budget());
  }
  return Value(join_texts(items, call.self.text(), call.budget()), call.self.is_markup());
}

Value replace_method(Call& call) {
  const auto [old_part, new_part, limit] = call.bind({{"old"}, {"new"}, {"count", Value::integer(-1)}});
  return replace_text(call.self, old_part, call.self.is_markup() ? escape_html(new_part, call.budget()) : new_part,
                      limit.as_integer(), call.budget());
}

Value lines(Call& call) {
  const bool keep_ends = call.bind({{"keepends", Value::boolean(false)}})[0].truthy();
  return Value(List{split_lines(call.self, keep_ends, call.budget())});
}

[[noreturn]] Value refuse_method(Call& call) { refuse("the string method " + in_quotes(call.name)); }

constexpr NamedBuiltin methods[] = {
    {"strip", strip<true, true>},
    {"lstrip", strip<true, false>},
    {"rstrip", strip<false, true>},
    {"split", split<false>},
    {"rsplit", split<true>},
    {"startswith", has_affix<false>},
    {"endswith", has_affix<true>},
    {"replace", replace_method},
    {"lower", recase_method<Casing::lower>},
    {"upper", recase_method<Casing::upper>},
    {"capitalize", recase_method<Casing::capitalized>},
    {"title", recase_method<Casing::python_title>},
    {"splitlines", lines},
    {"partition", partition<false>},
    {"rpartition", partition<true>},
    {"find", find<false, false>},
    {"rfind", find<true, false>},
    {"index", find<false, true>},
    {"rindex", find<true, true>},
    {"count", count},
    {"removeprefix", remove_affix<false>},
    {"removesuffix", remove_affix<true>},
    {"join", join_method},
    {"format", format_with_braces},
    {"isspace", all_characters<is_space>},
    {"isalpha", all_characters<is_letter>},
    {"isalnum", all_characters<is_alphanumeric>},
    {"isdecimal", all_characters<is_decimal>},
    {"isdigit", all_characters<is_digit>},
    {"islower", only_case<false>},
    {"isupper", only_case<true>},
    {"casefold", refuse_method},
    {"center", refuse_method},
    {"encode", refuse_method},
    {"expandtabs", refuse_method},
    {"format_map", refuse_method},
    {"isascii", refuse_method},
    {"isidentifier", refuse_method},
    {"isnumeric", refuse_method},
    {"isprintable", refuse_method},
    {"istitle", refuse_method},
    {"ljust", refuse_method},
    {"maketrans", refuse_method},
    {"rjust", refuse_method},
    {"swapcase", refuse_method},
    {"translate", refuse_method},
    {"zfill", refuse_method},
};

}  // namespace

std::span<const NamedBuiltin> string_methods() { return methods; }

Text join_texts(const std::vector<Value>& items, const Text& separator, Budget& budget) {
  Text joined;
  for (const Value& item : items) {
    budget.spend_bytes(separator.footprint());
    if (&item != items.data()) joined.append(separator);
    append_str(joined, item, budget);
  }
  return joined;
}

Value strip_text(const Value& text, const Value& characters, bool left, bool right, Budget& budget) {
  const std::string_view bytes = text.str();
  const auto strips = [&](char32_t character) {
    budget.spend_bytes(characters.is(Type::none) ? 0 : characters.text().size());
    if (characters.is(Type::none)) return is_space(character);
    std::string encoded;
    append_character(encoded, character);
    return characters.str().find(encoded) != npos;
  };
  size_t begin = 0;
  size_t end = bytes.size();
  for (size_t at = begin; left && at < end && strips(next_character(bytes, at));) begin = at;
  for (size_t at = end; right && at > begin && strips(previous_character(bytes, at));) end = std::max(at, begin);
  return end - begin == bytes.size() ? text : part_of(text, begin, end, budget);
}

Value replace_text(const Value& text, const Value& old_part, const Value& new_part, int64_t count, Budget& budget) {
  const std::string_view bytes = text.str();
  const std::string_view old_bytes = old_part.str();
  const Text& replacement = new_part.text();
  budget.spend_bytes(text.text().footprint());
  // What replaces a part of some data is still that data.
  Text result;
  size_t copied = 0;
  for (size_t from = 0; count != 0; count -= count > 0) {
    const size_t found = find_text(bytes, old_bytes, from);
    if (found == npos) break;
    result.append(part_of(text, copied, found, budget).text());
    from = copied = found + old_bytes.size();
    budget.spend_bytes(replacement.footprint());
    result.append(replacement.marks().empty() ? text.text().slice(found, copied).rewritten(replacement.str())
                                              : replacement);
    if (!old_bytes.empty()) continue;
    if (from == bytes.size()) break;
    next_character(bytes, from);
  }
  result.append(part_of(text, copied, bytes.size(), budget).text());
  return Value(std::move(result), text.is_markup());
}

Value recase_text(const Value& text, Casing casing, Budget& budget) {
  budget.spend(1 + text.text().footprint() / 2);
  return Value(text.text().rewritten(change_case(text.str(), casing)), text.is_markup());
}

std::vector<Value> split_lines(const Value& text, bool keep_ends, Budget& budget) {
  constexpr std::u32string_view breaks = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  const std::string_view bytes = text.str();
  budget.spend_bytes(4 * bytes.size());
  std::vector<Value> result;
  size_t begin = 0;
  for (size_t at = 0; at < bytes.size();) {
    const size_t end = at;
    if (breaks.find(next_character(bytes, at)) == npos) continue;
    if (bytes.substr(end).starts_with("\r\n")) ++at;
    result.push_back(part_of(text, std::exchange(begin, at), keep_ends ? at : end, budget));
  }
  if (begin < bytes.size()) result.push_back(part_of(text, begin, bytes.size(), budget));
  return result;
}

bool has_only_case(std::string_view text, bool upper, Budget& budget) {
  budget.spend_bytes(4 * text.size());
  bool found = false;
  for (size_t at = 0; at < text.size();) {
    const char32_t character = next_character(text, at);
    if (upper ? is_lower(character) : is_upper(character)) return false;
    found = found || (upper ? is_upper(character) : is_lower(character));
  }
  return found;
}

}  // namespace drover::data::jinja
