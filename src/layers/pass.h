// What layers share while one micro-batch goes through the model, and what they keep for the way back.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/random.h"
#include "ops/operations.h"
#include "store/store.h"

namespace drover {

class KeyValueCache;
struct Routing;

// A place in the model where dropout applies. Its name picks its masks.
struct DropoutSite {
  DropoutSite(const std::string& name, float chance)
      : probability(chance), id(static_cast<uint32_t>(RandomStream(0, name).bits(0))) {}

  float probability;
  uint32_t id;
  // Where a tensor-parallel rank's part starts.
  uint32_t first_head = 0;
  uint32_t first_column = 0;
};

// The rotary angles of some tokens. Both are [tokens, pairs], or undefined without rotary positions.
struct Turns {
  at::Tensor cos, sin;
};

// Where documents start alike, the stream has those tokens once. Only attention needs them in each document.
struct Repeats {
  std::vector<int64_t> rows;  // For each token of the micro-batch, its row in the stream. Empty without repeats.
  at::Tensor spread;          // The same on the device.
  at::Tensor distinct;        // int64: for each row of the stream, the first token that it stands for.
};

struct Pass {
  const ops::Operations& ops;
  const Store& store;
  const Ranks& ranks;
  std::vector<int32_t> document_starts;  // Of the whole micro-batch.
  Range tokens;                          // This rank's part of it, which is what `tokens` counts below.
  at::Tensor ids;                        // int64 [tokens]
  at::Tensor positions;                  // int64 [tokens]
  Turns turns;
  Turns window_turns;                // For blocks with a window; often the same.
  at::Tensor dropout_keys;           // int32 [tokens]; undefined turns dropout off.
  at::Tensor all_dropout_keys;       // The same for the whole micro-batch.
  KeyValueCache* cache = nullptr;    // Only in generation.
  std::shared_ptr<Routing> routing;  // Null for a dense model.
  Repeats repeats;                   // With them, `tokens` counts the stream's rows.
  QatConfig qat;

  // A matrix of the compute type with a row for each row of `like`.
  at::Tensor empty(const at::Tensor& like, int64_t columns) const {
    return like.new_empty({like.size(0), columns}, store.compute_options());
  }

  // The sum of the tensor-parallel ranks' `part`, which it may overwrite. With several, it is fp32.
  at::Tensor summed(const at::Tensor& part) const {
    if (ranks.tensor.size() == 1) return part;
    at::Tensor sum = part.to(at::kFloat);
    ranks.tensor.all_reduce({sum}).wait();
    return sum;
  }

  // What a backward pass starts from, for a gradient of the objective.
  at::Tensor scaled(const at::Tensor& gradient) const {
    return store.gradient_scale() == 1 ? gradient : gradient.mul(store.gradient_scale());
  }

  ops::Dropout dropout(const DropoutSite& site) const {
    return dropout_keys.defined()
               ? ops::Dropout{site.probability, site.id, dropout_keys, site.first_head, site.first_column}
               : ops::Dropout{};
  }

  // dropout(x) in the compute type, which is also dropout's backward pass. It is `x` itself if nothing changes.
  at::Tensor dropped(const at::Tensor& x, const DropoutSite& site) const {
    const ops::Dropout active = dropout(site);
    if (active.probability == 0 && x.dtype() == store.compute_options().dtype()) return x;
    at::Tensor out = empty(x, x.size(1));
    ops.dropout_add(x, {}, active, out);
    return out;
  }
};

// The tensors that one unit's forward pass keeps. Its backward pass takes them in reverse, which frees them.
class Tape {
 public:
  void push(at::Tensor tensor) { tensors_.push_back(std::move(tensor)); }
  at::Tensor pop() {
    at::Tensor last = std::move(tensors_.back());
    tensors_.pop_back();
    return last;
  }
  bool empty() const { return tensors_.empty(); }

 private:
  std::vector<at::Tensor> tensors_;
};

}  // namespace drover
