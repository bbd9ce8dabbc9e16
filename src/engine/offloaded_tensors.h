// What a unit's forward pass kept, on its way to a lower tier and back.
#pragma once

#include "backend/memory/buffer.h"
#include "model/layers/saved_tensors.h"

namespace drover::engine {

class OffloadedTensors {
 public:
  // Empties `saved`, and starts to write its tensors.
  void put(model::SavedTensors& saved, backend::OffloadTier& tier) {
    while (!saved.empty()) {
      const at::Tensor tensor = saved.pop();
      Entry& entry =
          entries_.emplace_back(tensor.sizes().vec(), backend::Buffer(tensor.numel(), tensor.options(), &tier));
      entry.view = entry.buffer.adopt(tensor);
      entry.view.put();
    }
  }

  void release() {
    for (Entry& entry : entries_) entry.view.close();
  }

  void fetch() {
    for (Entry& entry : entries_) entry.view = entry.buffer.open(0, entry.buffer.size());
  }

  // Waits for what was fetched, if anything, and gives it back to `saved`.
  void restore(model::SavedTensors& saved) {
    for (; !entries_.empty(); entries_.pop_back())
      saved.push(entries_.back().view.tensor().view(entries_.back().shape));
  }

 private:
  struct Entry {
    std::vector<int64_t> shape;
    backend::Buffer buffer;
    backend::BufferView view;
  };

  std::vector<Entry> entries_;  // The saved tensors's last tensor first.
};

}  // namespace drover::engine
