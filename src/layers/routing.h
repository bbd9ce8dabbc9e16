// What the routers of all blocks decide for one micro-batch.
#pragma once

#include <ATen/ops/zeros.h>

#include <map>
#include <vector>

#include "layers/dispatch.h"

namespace drover {

// The balancing loss pools over blocks. So `tally` goes up the pipeline with the stream, and `probabilities_grad`
// comes down with its gradient.
struct Routing {
  Routing(std::vector<int32_t> ends, int64_t blocks, int64_t experts, at::Device device)
      : row_ends(std::move(ends)),
        tally(at::zeros({2 * rows() + blocks + 1, experts}, at::TensorOptions(device).dtype(at::kFloat))),
        probabilities_grad(tally.new_zeros({rows(), experts})) {}

  int64_t rows() const { return std::ssize(row_ends); }
  // Where a row lies among `tokens`, which are a context-parallel rank's.
  Range row_within(int64_t row, const Range& tokens) const {
    const auto within = [&](int64_t token) { return std::clamp(token, tokens.first, tokens.end()) - tokens.first; };
    const int64_t first = within(row == 0 ? 0 : row_ends[row - 1]);
    return {first, within(row_ends[row]) - first};
  }

  // Parts of `tally`, each with a column for every expert. They count this rank's tokens in the blocks so far.
  at::Tensor row_picks() const { return tally.narrow(0, 0, rows()); }
  at::Tensor row_probabilities() const { return tally.narrow(0, rows(), rows()); }
  at::Tensor block_picks() const { return tally.slice(0, 2 * rows(), -1); }
  at::Tensor dropped_picks() const { return tally.select(0, -1); }

  std::vector<int32_t> row_ends;
  at::Tensor tally;
  at::Tensor probabilities_grad;           // Of the loss by row_probabilities().
  std::map<int64_t, Dispatch> dispatches;  // By block, from its first forward pass to its backward pass.
};

}  // namespace drover
