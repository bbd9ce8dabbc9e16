#include "base/random.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace drover {
namespace {

// SplitMix64's output at position `index` of the sequence that starts at `key`.
uint64_t mix(uint64_t key, uint64_t index) {
  uint64_t value = key + (index + 1) * 0x9E3779B97F4A7C15;
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EB;
  return value ^ (value >> 31);
}

}  // namespace

RandomStream::RandomStream(uint64_t seed, std::string_view purpose, std::initializer_list<uint64_t> keys)
    : key_(mix(0, seed)) {
  for (const char letter : purpose) key_ = mix(key_, static_cast<unsigned char>(letter));
  for (const uint64_t key : keys) key_ = mix(key_, key);
}

uint64_t RandomStream::bits(uint64_t index) const { return mix(key_, index); }

double RandomStream::uniform(uint64_t index) const { return static_cast<double>(bits(index) >> 11) * 0x1p-53; }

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
