// Counts what was dropped or is worth a remark in a dataset, by reason and with the first few places.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/config.h"

namespace drover::data {

// The first four are the reasons to drop a sample.
enum class Remark {
  too_long,
  too_short,
  no_target,
  repeated,
  lone_token,
  truncated,
  seam,
  unused_field,
  absent_field,
  no_end_of_turn,
  left_out,
  equal_sides,
  no_prompt,
  absent_image,
  large_images,
  implicit_prompt
};
constexpr size_t remark_kinds = static_cast<size_t>(Remark::implicit_prompt) + 1;

struct Tally {
  struct Entry {
    int64_t count = 0;
    std::vector<Place> first_places;
  };
  // A field of records or of messages that nothing read.
  struct Unread {
    int64_t records = 0;
    Place first_place;
    std::string example;       // The start of its first value, as JSON.
    bool is_metadata = false;  // It describes the record, and no value of it looked like text to train on.
  };
  std::array<Entry, remark_kinds> entries;
  std::map<std::string, Unread> unread_fields;  // By name, such as `id` or `messages.weight`.

  void add(Remark remark, const Place& place, int64_t count = 1);
  void add(const std::string& field, const Unread& unread);
  void add(const Tally& other);
  int64_t count(Remark remark) const { return entries[static_cast<size_t>(remark)].count; }
  // A line for each kind of remark that was made, and that `known` lacks.
  void log(const config::Config& config, const Tally* known = nullptr) const;
  // The error for data of which nothing is left, with the commonest reason.
  InputError nothing_left(const config::Config& config, std::string_view key) const;
};

}  // namespace drover::data
