#include "model/families/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"

namespace drover::model {
namespace {

// The line of the least indented mention of the key, which is the top-level one.
Settings::Locator locator_for(const fs::path& file) {
  return [file](const std::string& key) {
    const std::string text = read_file(file);
    const std::string quoted = '"' + key + '"';
    Place place{file.string()};
    size_t least_indent = std::string::npos;
    for (size_t at = text.find(quoted); at != std::string::npos; at = text.find(quoted, at + 1)) {
      const size_t indent = at - (text.rfind('\n', at) + 1);
      if (indent >= least_indent) continue;
      least_indent = indent;
      place.line = 1 + std::count(text.begin(), text.begin() + static_cast<ptrdiff_t>(at), '\n');
    }
    return place;
  };
}

bool is_integer(const Json& value) { return value.is_number_integer(); }
bool is_text(const Json& value) { return value.is_string(); }

}  // namespace

Settings::Settings(const Json& object, Locator locate)
    : object_(std::make_shared<Json>(object)), locate_(std::move(locate)) {}

Settings::Settings(const fs::path& file) : Settings(read_json_object(file), locator_for(file)) {}

const Json* Settings::find(const std::string& key) {
  keys_read_.insert(key);
  const auto found = object_->find(key);
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

template <typename Value>
Value Settings::read(const std::string& key, const std::optional<Value>& fallback, bool (*fits)(const Json&),
                     std::string_view kind) {
  const Json* value = find(key);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr) throw error(key, "is missing", fmt::format("Set it to {}", kind));
  if (!fits(*value)) throw error(key, fmt::format("is {:.60}", value->dump()), fmt::format("Set it to {}", kind));
  return value->get<Value>();
}

bool Settings::has(const std::string& key) { return find(key) != nullptr; }

bool Settings::is_null(const std::string& key) { return !has(key) && object_->contains(key); }

bool Settings::asks_for_something(const std::string& key) {
  const Json* value = find(key);
  return value != nullptr && *value != false && !value->empty();
}

int64_t Settings::integer(const std::string& key, std::optional<int64_t> fallback) {
  return read(key, fallback, is_integer, "a whole number");
}

int64_t Settings::size(const std::string& key, std::optional<int64_t> fallback) {
  const auto fits = [](const Json& value) { return is_integer(value) && value >= 1 && value <= (1 << 30); };
  return read(key, fallback, +fits, "a whole number from 1 to 2^30");
}

double Settings::number(const std::string& key, std::optional<double> fallback) {
  return read(key, fallback, +[](const Json& value) { return value.is_number(); }, "a number");
}

double Settings::positive(const std::string& key, std::optional<double> fallback) {
  return read(key, fallback, +[](const Json& value) { return value.is_number() && value > 0; }, "a number above 0");
}

float Settings::probability(const std::string& key, double fallback) {
  const auto fits = [](const Json& value) { return value.is_number() && value >= 0 && value < 1; };
  return static_cast<float>(read<double>(key, fallback, +fits, "a number from 0 to below 1"));
}

bool Settings::flag(const std::string& key, bool fallback) {
  return read<bool>(key, fallback, +[](const Json& value) { return value.is_boolean(); }, "true or false");
}

std::string Settings::text(const std::string& key, const std::optional<std::string>& fallback) {
  return read(key, fallback, is_text, "text");
}

std::vector<std::string> Settings::texts(const std::string& key) {
  const auto fits = [](const Json& value) { return value.is_array() && std::ranges::all_of(value, is_text); };
  return read<std::vector<std::string>>(key, std::vector<std::string>{}, +fits, "a list of texts");
}

std::vector<int64_t> Settings::integers(const std::string& key) {
  if (const Json* value = find(key); value != nullptr && is_integer(*value)) return {integer(key)};
  const auto fits = [](const Json& value) { return value.is_array() && std::ranges::all_of(value, is_integer); };
  return read<std::vector<int64_t>>(key, std::vector<int64_t>{}, +fits, "a whole number or a list of them");
}

std::vector<double> Settings::numbers(const std::string& key) {
  const auto fits = [](const Json& value) { return value.is_array() && std::ranges::all_of(value, &Json::is_number); };
  return read<std::vector<double>>(key, std::nullopt, +fits, "a list of numbers");
}

Settings Settings::child(const std::string& key) {
  const Json object =
      read<Json>(key, Json::object(), +[](const Json& value) { return value.is_object(); }, "an object");
  return {object, [locate = locate_, key](const std::string&) { return locate(key); }};
}

InputError Settings::error(const std::string& key, std::string_view problem, std::string_view remedy) const {
  return {place_of(key), fmt::format("`{}` {}", key, problem), remedy};
}

}  // namespace drover::model
