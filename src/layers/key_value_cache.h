// The keys and values of the tokens so far, for generating several sequences. Its user decides what each row holds.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <vector>

#include "kernels/types.h"

namespace drover {

class KeyValueCache {
 public:
  // What a pass does with the cache.
  struct Use {
    at::Tensor slots;                     // int64: the row for each token.
    int64_t rows = 0;                     // More than any of them.
    std::vector<kernels::PastKeys> past;  // For each token; empty if the pass has whole documents.
  };

  // A block takes room for `rows` when it is first used, and more when it must.
  KeyValueCache(int64_t blocks, int64_t rows) : blocks_(blocks), rows_(rows) {}

  void prepare(Use use) { use_ = std::move(use); }
  const std::vector<kernels::PastKeys>& past() const { return use_.past; }

  // Takes the pass's keys and values side by side, and returns all of the block's rows.
  const at::Tensor& store(int64_t block, const at::Tensor& rows) {
    at::Tensor& all = blocks_[block];
    const int64_t room = all.defined() ? all.size(0) : 0;
    if (room < use_.rows) {
      const at::Tensor larger = rows.new_empty({std::max({rows_, use_.rows, 2 * room}), rows.size(1)});
      if (room > 0) larger.narrow(0, 0, room).copy_(all);
      all = larger;
    }
    return all.index_copy_(0, use_.slots, rows);
  }

 private:
  std::vector<at::Tensor> blocks_;
  int64_t rows_;
  Use use_;
};

}  // namespace drover
