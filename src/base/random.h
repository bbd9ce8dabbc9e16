// Counter-based random numbers: a value is a pure function of what it is for, so no layout, thread count or order of
// work can change it, and there is no generator state to save.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace drover {

// SplitMix64's output at position `index` of the sequence that starts at `key`.
constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t value = key + (index + 1) * 0x9E3779B97F4A7C15;
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EB;
  return value ^ (value >> 31);
}

// In [0, 1).
constexpr double random_uniform(uint64_t key, uint64_t index) {
  return static_cast<double>(random_bits(key, index) >> 11) * 0x1p-53;
}

// One stream of numbers, addressed by index.
class RandomStream {
 public:
  // `purpose` keeps unrelated uses of one seed apart; `keys` (an epoch, a step, a sample) pick a stream within it.
  RandomStream(uint64_t seed, std::string_view purpose, std::initializer_list<uint64_t> keys = {});

  uint64_t key() const { return key_; }  // For a kernel that draws the numbers itself.
  uint64_t bits(uint64_t index) const { return random_bits(key_, index); }
  double uniform(uint64_t index) const { return random_uniform(key_, index); }
  double normal(uint64_t index) const;  // Mean 0, deviation 1.
  std::vector<int64_t> permutation(int64_t count) const;

 private:
  uint64_t key_;
};

}  // namespace drover
