// A share of a count, as the user who wrote it in decimals means it.
#pragma once

#include <cmath>
#include <cstdint>

namespace drover::data {

// In doubles 0.07 x 100 is a little over 7, which must not make 8.
inline double share_rounded_up(double share, int64_t count) {
  constexpr double rounding = 1e-15;
  return std::ceil(share * static_cast<double>(count) * (1 - rounding));
}

}  // namespace drover::data
