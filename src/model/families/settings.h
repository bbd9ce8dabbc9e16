// Typed reading of a model's JSON settings, with errors that name the file, line and key.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/json_fwd.h"

namespace drover::model {

// A JSON object. A key that is null counts as absent, and a key without a fallback is required.
class Settings {
 public:
  using Locator = std::function<Place(const std::string& key)>;

  Settings(const Json& object, Locator locate);
  explicit Settings(const fs::path& file);

  const Json& json() const { return *object_; }
  Place place_of(const std::string& key) const { return locate_(key); }
  // Every key that was asked for, present or not.
  const std::set<std::string>& keys_read() const { return keys_read_; }

  bool has(const std::string& key);
  bool is_null(const std::string& key);  // Written, as null.
  // Whether the value is other than absent, false or empty.
  bool asks_for_something(const std::string& key);

  int64_t integer(const std::string& key, std::optional<int64_t> fallback = {});
  int64_t size(const std::string& key, std::optional<int64_t> fallback = {});  // From 1 to 2^30.
  double number(const std::string& key, std::optional<double> fallback = {});
  double positive(const std::string& key, std::optional<double> fallback = {});
  float probability(const std::string& key, double fallback);  // In [0, 1).
  bool flag(const std::string& key, bool fallback);
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {});
  std::vector<std::string> texts(const std::string& key);
  std::vector<int64_t> integers(const std::string& key);  // One number is a list of one.
  std::vector<double> numbers(const std::string& key);
  Settings child(const std::string& key);

  InputError error(const std::string& key, std::string_view problem, std::string_view remedy) const;

 private:
  const Json* find(const std::string& key);
  template <typename Value>
  Value read(const std::string& key, const std::optional<Value>& fallback, bool (*fits)(const Json&),
             std::string_view kind);

  std::shared_ptr<const Json> object_;
  Locator locate_;
  std::set<std::string> keys_read_;
};

}  // namespace drover::model
