// Counter-based random numbers: a value is a pure function of what it is for, so no layout, thread count or order of
// work can change it, and there is no generator state to save.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace drover {

// One stream of numbers, addressed by index.
class RandomStream {
 public:
  // `purpose` keeps unrelated uses of one seed apart; `keys` (an epoch, a step, a sample) pick a stream within it.
  RandomStream(uint64_t seed, std::string_view purpose, std::initializer_list<uint64_t> keys = {});

  uint64_t bits(uint64_t index) const;
  double uniform(uint64_t index) const;  // In [0, 1).
  double normal(uint64_t index) const;   // Mean 0, deviation 1.
  std::vector<int64_t> permutation(int64_t count) const;

 private:
  uint64_t key_;
};

}  // namespace drover
