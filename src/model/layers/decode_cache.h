// What layers remember between the passes of generation. A layer keeps a row for each token, as attention's KV cache
// does, or a state of fixed size for each sequence, as a recurrent layer does. The generator says where each goes.
#pragma once

#include <map>

#include "backend/ops/operations.h"

namespace drover::model {

class DecodeCache {
 public:
  // One pass reads whole documents, or continues each of its sequences by one token.
  struct Step {
    at::Tensor token_slots;        // int64: the cache's row for each token.
    int64_t token_slots_used = 0;  // More than any of them.
    ops::CachedKeys past;          // For each token, the rows that it sees. Empty for whole documents.
    // int64, for each sequence that the pass serves: its slot, and its document. Sequences with the same prompt have
    // the same document, and so each gets a copy of its state.
    at::Tensor sequence_slots, documents;
    at::Tensor positions;  // int64, of each token. If it is undefined, the micro-batch's are copied to the device.
  };

  // A layer takes room for `tokens` when it is first used, and more when it must.
  // With `merges_weights`, linear layers keep a matrix with their LoRA merged and their quantisation undone.
  DecodeCache(const ops::Operations& operations, int64_t tokens, int64_t sequences, bool merges_weights = false)
      : ops_(operations), tokens_(tokens), sequences_(sequences), merges_weights_(merges_weights) {}

  void begin(Step step) { step_ = std::move(step); }
  bool continues() const { return !step_.past.on_host.empty(); }
  const ops::CachedKeys& past() const { return step_.past; }
  const at::Tensor& positions() const { return step_.positions; }
  bool has_states() const { return !by_sequence_.empty(); }
  bool merges_weights() const { return merges_weights_; }

  // What stays the same in every pass. It is made once for each `key`.
  template <typename Make>
  const at::Tensor& constant(const void* key, const Make& make) {
    at::Tensor& kept = constants_[key];
    if (!kept.defined()) kept = make();
    return kept;
  }

  // `layer` is the caller's address. This takes a row for each token of the pass, and returns all rows so far.
  const at::Tensor& append(const void* layer, const at::Tensor& rows) {
    at::Tensor& all = by_token_[layer];
    const int64_t room = all.defined() ? all.size(0) : 0;
    if (room < step_.token_slots_used) {
      const at::Tensor larger = rows.new_empty({std::max({tokens_, step_.token_slots_used, 2 * room}), rows.size(1)});
      if (room > 0) larger.narrow(0, 0, room).copy_(all);
      all = larger;
    }
    ops_.scatter_rows(rows, step_.token_slots, all);
    return all;
  }

  // Both have a row for each document of the pass. There is a state to read only if the pass continues.
  at::Tensor state(const void* layer) const { return ops_.gather_rows(by_sequence_.at(layer), step_.sequence_slots); }
  void set_state(const void* layer, const at::Tensor& state) {
    at::Tensor& all = by_sequence_[layer];
    if (!all.defined()) all = state.new_empty({sequences_, state.size(1)});
    ops_.scatter_rows(ops_.gather_rows(state, step_.documents), step_.sequence_slots, all);
  }

 private:
  const ops::Operations& ops_;
  int64_t tokens_;
  int64_t sequences_;
  bool merges_weights_;
  std::map<const void*, at::Tensor> constants_;
  std::map<const void*, at::Tensor> by_token_;
  std::map<const void*, at::Tensor> by_sequence_;
  Step step_;
};

}  // namespace drover::model
