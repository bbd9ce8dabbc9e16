// A value in a tokenizer's JSON files that knows its own place, so that a wrong one is reported by name.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"

namespace drover::data::tokenizing {

constexpr std::string_view mend_the_file = "Fix the file, or download it again";

// Refers to the JSON, which must outlive it. A missing member reads as null. A wrong type throws InputError.
class Setting {
 public:
  Setting(const Json& root, std::string file) : Setting(&root, std::move(file), "") {}

  Setting operator[](std::string_view key) const;
  bool has(std::string_view key) const;  // True for a member that is null, too.
  std::vector<Setting> items() const;
  std::vector<std::pair<std::string, Setting>> members() const;

  bool is_null() const;
  bool is_text() const;
  bool is_object() const;
  bool is_list() const;

  std::string text() const;
  std::string text_or(std::string_view fallback) const { return is_null() ? std::string(fallback) : text(); }
  std::string character() const;
  bool flag_or(bool fallback) const;
  int32_t count() const;  // A whole number from 0.
  double number_or(double fallback) const;

  // `problem` continues a sentence that starts with the setting's name.
  [[noreturn]] void reject(std::string_view problem, std::string_view remedy = mend_the_file) const;
  [[noreturn]] void reject_as_unsupported(std::string_view supported) const;

 private:
  Setting(const Json* value, std::string file, std::string name)
      : value_(value), file_(std::move(file)), name_(std::move(name)) {}

  Setting member(const Json* value, std::string_view key) const;
  void expect(bool holds, std::string_view kind) const;
  std::string shown() const;

  const Json* value_;
  std::string file_;
  std::string name_;
};

// The steps of a normalizer or the like in order, with each Sequence replaced by the steps under its `list_key`.
std::vector<Setting> steps_of(const Setting& stage, std::string_view list_key);

}  // namespace drover::data::tokenizing
