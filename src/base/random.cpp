#include "base/random.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace drover {

RandomStream::RandomStream(uint64_t seed, std::string_view purpose, std::initializer_list<uint64_t> keys)
    : key_(random_bits(0, seed)) {
  for (const char letter : purpose) key_ = random_bits(key_, static_cast<unsigned char>(letter));
  for (const uint64_t key : keys) key_ = random_bits(key_, key);
}

double RandomStream::normal(uint64_t index) const {
  // Box-Muller on the two halves of one draw.
  const uint64_t draw = bits(index);
  const double radius = std::sqrt(-2 * std::log((static_cast<double>(draw >> 32) + 1) * 0x1p-32));
  return radius * std::cos(2 * std::numbers::pi * static_cast<double>(draw & 0xFFFFFFFF) * 0x1p-32);
}

std::vector<int64_t> RandomStream::permutation(int64_t count) const {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = count - 1; i > 0; --i) std::swap(order[i], order[bits(i) % (i + 1)]);
  return order;
}

}  // namespace drover
