// The keys and values of the tokens so far, for generating one sequence.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <vector>

namespace drover {

class KeyValueCache {
 public:
  explicit KeyValueCache(int64_t blocks) : entries_(blocks) {}

  // Adds rows of keys and values side by side, and returns all of the block's rows.
  at::Tensor append(int64_t block, const at::Tensor& rows) {
    Entry& entry = entries_[block];
    const int64_t length = entry.length + rows.size(0);
    if (!entry.rows.defined() || length > entry.rows.size(0)) {
      const at::Tensor larger = rows.new_empty({std::max(length, 2 * entry.length), rows.size(1)});
      if (entry.length > 0) larger.narrow(0, 0, entry.length).copy_(entry.rows.narrow(0, 0, entry.length));
      entry.rows = larger;
    }
    entry.rows.narrow(0, entry.length, rows.size(0)).copy_(rows);
    entry.length = length;
    return entry.rows.narrow(0, 0, length);
  }

 private:
  struct Entry {
    at::Tensor rows;
    int64_t length = 0;
  };

  std::vector<Entry> entries_;
};

}  // namespace drover
