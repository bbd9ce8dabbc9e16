// Typed access to a tokenizer's JSON files.
#include "data/tokenizer/setting.h"

#include <fmt/format.h>

#include <limits>

#include "base/error.h"
#include "base/json.h"
#include "data/tokenizer/limits.h"
#include "data/tokenizer/unicode.h"

namespace drover::data::tokenizing {

// Each item of a list has a copy of the name, so a long key is cut short.
Setting Setting::member(const Json* value, std::string_view key) const {
  return {value, file_, fmt::format("{}{}{:.200}", name_, name_.empty() ? "" : ".", key)};
}

Setting Setting::operator[](std::string_view key) const { return member(has(key) ? &value_->at(key) : nullptr, key); }

bool Setting::has(std::string_view key) const {
  if (is_null()) return false;
  expect(is_object(), "an object");
  return value_->contains(key);
}

std::vector<Setting> Setting::items() const {
  expect(is_list(), "a list");
  std::vector<Setting> all;
  for (const Json& item : *value_) all.push_back({&item, file_, fmt::format("{}[{}]", name_, all.size())});
  return all;
}

std::vector<std::pair<std::string, Setting>> Setting::members() const {
  expect(is_object(), "an object");
  std::vector<std::pair<std::string, Setting>> all;
  for (auto item = value_->begin(); item != value_->end(); ++item) {
    all.emplace_back(item.key(), member(&*item, item.key()));
  }
  return all;
}

bool Setting::is_null() const { return value_ == nullptr || value_->is_null(); }
bool Setting::is_text() const { return !is_null() && value_->is_string(); }
bool Setting::is_object() const { return !is_null() && value_->is_object(); }
bool Setting::is_list() const { return !is_null() && value_->is_array(); }

std::string Setting::text() const {
  expect(is_text(), "text");
  return value_->get<std::string>();
}

std::string Setting::character() const {
  std::string value = text();
  expect(!value.empty() && character_at(value, 0).size == value.size(), "one character");
  return value;
}

bool Setting::flag_or(bool fallback) const {
  if (is_null()) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

int32_t Setting::count() const {
  expect(!is_null() && value_->is_number_integer() && value_->get<uint64_t>() < std::numeric_limits<int32_t>::max(),
         "a whole number from 0");
  return value_->get<int32_t>();
}

double Setting::number_or(double fallback) const {
  if (is_null()) return fallback;
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

std::string Setting::shown() const {
  if (is_null()) return "missing";
  if (is_object()) return "an object";
  return is_list() ? "a list" : value_->dump();
}

void Setting::expect(bool holds, std::string_view kind) const {
  if (!holds) reject(fmt::format("is {}, but must be {}", shown(), kind));
}

void Setting::reject(std::string_view problem, std::string_view remedy) const {
  throw InputError({file_}, fmt::format("{} {}", name_, problem), remedy);
}

void Setting::reject_as_unsupported(std::string_view supported) const {
  reject(fmt::format("is {}, which Drover does not implement", shown()),
         fmt::format("Use a tokenizer with {}", supported));
}

std::vector<Setting> steps_of(const Setting& stage, std::string_view list_key) {
  if (stage.is_null()) return {};
  if (stage["type"].text() != "Sequence") return {stage};
  std::vector<Setting> steps;
  for (const Setting& item : stage[list_key].items()) {
    for (Setting& step : steps_of(item, list_key)) steps.push_back(std::move(step));
    if (steps.size() > max_stage_steps) stage.reject(fmt::format("has more than {} steps", max_stage_steps));
  }
  return steps;
}

}  // namespace drover::data::tokenizing
