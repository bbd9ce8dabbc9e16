// Runs of indices, and how a length is cut into them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace drover {

struct Range {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool contains(int64_t index) const { return index >= first && index < end(); }
  // The part of this that lies in `outer`, counted from the start of `outer`.
  Range within(const Range& outer) const {
    const int64_t from = std::clamp(first, outer.first, outer.end());
    return {from - outer.first, std::clamp(end(), outer.first, outer.end()) - from};
  }
  bool operator==(const Range&) const = default;
};

// The earlier parts take the remainder.
inline Range even_split(int64_t total, int64_t parts, int64_t index) {
  const int64_t remainder = total % parts;
  return {total / parts * index + std::min(index, remainder), total / parts + (index < remainder ? 1 : 0)};
}

inline int64_t divide_rounding_up(int64_t total, int64_t parts) { return (total + parts - 1) / parts; }

// In rising order.
inline std::vector<int64_t> divisors(int64_t number) {
  std::vector<int64_t> all;
  for (int64_t divisor = 1; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    all.push_back(divisor);
    if (divisor * divisor < number) all.push_back(number / divisor);
  }
  std::ranges::sort(all);
  return all;
}

// The size that cuts `total` into the fewest chunks of at most `most`, all about alike.
inline int64_t even_chunk_size(int64_t total, int64_t most) {
  return divide_rounding_up(total, std::max<int64_t>(1, divide_rounding_up(total, most)));
}

// Large matrices are processed in chunks of at most about a million elements, or else one row.
inline int64_t rows_per_chunk(int64_t rows, int64_t row_size) {
  constexpr int64_t most_elements = int64_t{1} << 20;
  return even_chunk_size(rows, std::max<int64_t>(1, most_elements / std::max<int64_t>(1, row_size)));
}

}  // namespace drover
