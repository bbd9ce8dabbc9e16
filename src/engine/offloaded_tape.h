// What a unit's forward pass kept, on its way to a lower tier and back.
#pragma once

#include "layers/pass.h"

namespace drover {

class OffloadedTape {
 public:
  // Empties `tape`, and starts to write its tensors.
  void put(Tape& tape, LowerTier& tier) {
    while (!tape.empty()) {
      const at::Tensor tensor = tape.pop();
      Entry& entry = entries_.emplace_back(tensor.sizes().vec(), Buffer(tensor.numel(), tensor.options(), &tier));
      entry.window = entry.buffer.adopt(tensor);
      entry.window.put();
    }
  }

  void release() {
    for (Entry& entry : entries_) entry.window.close();
  }

  void fetch() {
    for (Entry& entry : entries_) entry.window = entry.buffer.open(0, entry.buffer.size());
  }

  // Waits for what was fetched, if anything, and gives it back to `tape`.
  void restore(Tape& tape) {
    for (; !entries_.empty(); entries_.pop_back())
      tape.push(entries_.back().window.tensor().view(entries_.back().shape));
  }

 private:
  struct Entry {
    std::vector<int64_t> shape;
    Buffer buffer;
    Window window;
  };

  std::vector<Entry> entries_;  // The tape's last tensor first.
};

}  // namespace drover
