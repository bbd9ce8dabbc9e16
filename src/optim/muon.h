// Muon: Nesterov momentum, orthogonalised a whole matrix at a time.
//
// Momentum stays in pieces, wherever the layout puts them. The matrices of a pipeline stage are dealt out among its
// ranks. In each round every rank collects one from the ranks in charge of its pieces, orthogonalises it, and hands
// the pieces of the result to all that have them. So the update is the same on every layout, and is computed once.
#pragma once

#include <map>

#include "optim/update_context.h"

namespace drover {

class Muon {
 public:
  explicit Muon(const UpdateContext& context);

  // Updates the parameters that take Muon, if there are any. `clip` multiplies their gradients. All ranks call it.
  void update(double learning_rate, double clip) const;

 private:
  // What one rank has of a matrix.
  struct Holding {
    std::vector<Piece> pieces;
    Range columns;

    at::Tensor in(const at::Tensor& whole, const Piece& piece) const {
      return whole.narrow(0, piece.whole_row, piece.rows).narrow(1, columns.first, columns.count);
    }
  };

  static Holding holding_of(const ParameterTable& share, ParameterId id);
  at::Tensor new_rows(int64_t rows, int64_t columns) const;
  at::Tensor direction_of(const Piece& piece, double clip) const;
  void send_directions(ParameterId id, int64_t worker, double clip) const;
  at::Tensor collect_directions(ParameterId id, double clip) const;
  void hand_out(ParameterId id, const at::Tensor& whole) const;
  void apply(ParameterId id, int64_t worker, const at::Tensor& whole, double learning_rate, double clip) const;

  UpdateContext context_;
  Range stage_;                        // The ranks of this one's pipeline stage.
  std::vector<ParameterId> matrices_;  // The rank at the stage's start works on the first, and so on round.
  std::map<ParameterId, std::vector<Holding>>
      holdings_;  // Of the matrices that this rank works on, by rank of the stage.
};

}  // namespace drover
