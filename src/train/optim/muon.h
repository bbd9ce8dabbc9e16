// Muon: Nesterov momentum, orthogonalised a whole matrix at a time.
//
// Momentum stays in chunks, wherever the layout puts them. The matrices of a pipeline stage are dealt out among its
// ranks. In each round every rank collects one from the ranks in charge of its chunks, orthogonalises it, and hands
// the chunks of the result to all that have them. So the update is the same on every layout, and is computed once.
#pragma once

#include <map>

#include "train/optim/update_context.h"

namespace drover::train {

class Muon {
 public:
  explicit Muon(const UpdateContext& context);

  // Updates the parameters that take Muon, if there are any. `clip` multiplies their gradients. All ranks call it.
  void update(double learning_rate, double clip) const;

 private:
  // What one rank has of a matrix.
  struct Holding {
    std::vector<params::Chunk> chunks;
    Range columns;

    at::Tensor in(const at::Tensor& whole, const params::Chunk& chunk) const {
      return whole.narrow(0, chunk.whole_row, chunk.rows).narrow(1, columns.first, columns.count);
    }
  };

  static Holding holding_of(const params::ParameterTable& shard, params::ParameterId id);
  at::Tensor new_rows(int64_t rows, int64_t columns) const;
  at::Tensor direction_of(const params::Chunk& chunk, double clip) const;
  void send_directions(params::ParameterId id, int64_t worker, double clip) const;
  at::Tensor collect_directions(params::ParameterId id, double clip) const;
  void hand_out(params::ParameterId id, const at::Tensor& whole) const;
  void apply(params::ParameterId id, int64_t worker, const at::Tensor& whole, double learning_rate, double clip) const;

  UpdateContext context_;
  Range stage_;                                // The ranks of this one's pipeline stage.
  std::vector<params::ParameterId> matrices_;  // The rank at the stage's start works on the first, and so on round.
  std::map<params::ParameterId, std::vector<Holding>>
      holdings_;  // Of the matrices that this rank works on, by rank of the stage.
};

}  // namespace drover::train
