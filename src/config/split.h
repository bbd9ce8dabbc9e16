// A dataset's `split`, as the `datasets` library spells it: `train`, `train[:10%]`, `train[-50:]+test`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace drover::config {

struct SliceBound {
  int64_t value = 0;  // Below 0 it counts from the end.
  bool is_percent = false;

  bool needs_count() const { return is_percent || value < 0; }
  // The index of a record, of `count` in all. The count matters only if it is needed.
  int64_t index(int64_t count) const;
};

struct SplitPart {
  std::string name;  // Empty for a dataset's default.
  std::optional<SliceBound> from;
  std::optional<SliceBound> to;

  bool needs_count() const { return (from && from->needs_count()) || (to && to->needs_count()); }
};

// Unset if `text` is no split.
std::optional<std::vector<SplitPart>> parse_split(std::string_view text);

}  // namespace drover::config
