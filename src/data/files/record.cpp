#include "data/files/record.h"

#include <fmt/format.h>

#include <utility>

#include "config/value.h"
#include "data/files/json_text.h"

namespace drover::data {
namespace {

std::string excerpt(std::string_view text) {
  constexpr size_t longest = 60;
  return fmt::format("{:?}{}", text.substr(0, longest), text.size() > longest ? "..." : "");
}

}  // namespace

InputError record_too_large(const Place& start, std::string_view remedy) {
  return {start, fmt::format("the record is larger than the limit of {} MiB", max_record_bytes >> 20), remedy};
}

Fields::Fields(const Json& object, const Place& place, std::string subject)
    : object_(object), place_(place), subject_(std::move(subject)) {
  if (!object.is_object()) {
    throw InputError(place, fmt::format("{} is {}, not an object", subject_, describe(object)),
                     "Write it as {\"field\": value, ...}");
  }
}

const Json* Fields::find(std::string_view name) const {
  const auto found = object_.find(name);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const Json* Fields::use(std::string_view name) const {
  const Json* value = find(name);
  if (value != nullptr && record_ != nullptr) record_->used.push_back(value);
  return value;
}

const Json& Fields::get(std::string_view name, std::string_view remedy) const {
  if (const Json* value = use(name)) return *value;
  if (object_.contains(name)) throw bad_field(name, "is null", "Give it a value, or remove the record");
  throw InputError(place_, fmt::format("{} has no field `{}`; it has {}", subject_, name, names()), remedy);
}

const Json& Fields::list(std::string_view name, std::string_view remedy) const {
  const Json& value = get(name, remedy);
  if (!value.is_array()) throw bad_field(name, fmt::format("is {}, not a list", describe(value)), "Write it as [...]");
  return value;
}

std::string Fields::text(std::string_view name, std::string_view remedy) const {
  const Json& value = get(name, remedy);
  std::optional<std::string> text = scalar_text(value);
  if (!text) throw bad_field(name, fmt::format("is {}, not text", describe(value)), "Write it as one JSON string");
  return std::move(*text);
}

std::string Fields::text_or(std::string_view name, std::string_view fallback) const {
  return find(name) != nullptr ? text(name, "") : std::string(fallback);
}

std::optional<bool> Fields::flag(std::string_view name) const {
  const Json* value = use(name);
  if (value == nullptr) return std::nullopt;
  const std::string word = config::lower_case(scalar_text(*value).value_or(""));
  if (word == "true" || word == "1" || word == "1.0") return true;
  if (word == "false" || word == "0" || word == "0.0") return false;
  throw bad_field(name, fmt::format("is {}", describe(*value)), "Write true or false");
}

std::string Fields::names() const {
  constexpr size_t most = 20;
  std::string names;
  size_t count = 0;
  for (const auto& member : object_.get_ref<const Json::object_t&>()) {
    if (++count > most) return fmt::format("{} and {} more", names, object_.size() - most);
    names += (count > 1 ? ", " : "") + excerpt(member.first) + (member.second.is_null() ? " (null)" : "");
  }
  return count > 0 ? names : "no fields";
}

InputError Fields::bad_field(std::string_view name, std::string_view problem, std::string_view remedy) const {
  return {place_, fmt::format("`{}` of {} {}", name, subject_, problem), remedy};
}

std::string describe(const Json& value) {
  if (value.is_string()) return excerpt(value.get_ref<const std::string&>());
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  return scalar_text(value).value_or("null");
}

}  // namespace drover::data
