// Deals out ranges of one long space, best fit first. The arena and the offload file both lay out their blocks with it.
#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <unordered_map>

namespace drover::backend {

class Extents {
 public:
  size_t take(size_t bytes);        // Returns the offset.
  size_t give_back(size_t offset);  // Returns the size.

  size_t top() const { return top_; }  // The end of the last range in use.
  // Offset to size. No two touch, and none touches the top.
  const std::map<size_t, size_t>& gaps() const { return gaps_; }

 private:
  void add_gap(size_t offset, size_t bytes);
  void remove_gap(size_t offset, size_t bytes);

  size_t top_ = 0;
  std::unordered_map<size_t, size_t> live_;  // Offset to size.
  std::map<size_t, size_t> gaps_;
  std::set<std::pair<size_t, size_t>> gaps_by_size_;  // Size and offset.
};

}  // namespace drover::backend
