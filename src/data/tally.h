// Counts what was dropped or is worth a remark in a dataset, by reason and with the first few places.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/config.h"

namespace drover {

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
  implicit_prompt
};
constexpr size_t remark_kinds = static_cast<size_t>(Remark::implicit_prompt) + 1;

struct Tally {
  struct Entry {
    int64_t count = 0;
    std::vector<Place> first_places;
  };
  std::array<Entry, remark_kinds> entries;

  void add(Remark remark, const Place& place, int64_t count = 1);
  void add(const Tally& other);
  int64_t count(Remark remark) const { return entries[static_cast<size_t>(remark)].count; }
  // A line for each kind of remark that was made, and that `known` lacks.
  void log(const Config& config, const Tally* known = nullptr) const;
  // The error for data of which nothing is left, with the commonest reason.
  InputError nothing_left(const Config& config, std::string_view key) const;
};

}  // namespace drover
