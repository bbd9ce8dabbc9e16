// A rank's tensors, to and from files in which they are whole and named as in an export. So nothing in a checkpoint
// tells how the run was laid out.
#pragma once

#include "checkpoint/export.h"
#include "checkpoint/initial_weights.h"
#include "store/store.h"

namespace drover {

class TrainingState {
 public:
  // Keeps the references. `share` is the table that `store` has.
  TrainingState(const Blueprint& blueprint, const ParameterTable& share, const InitialWeights& initial, Store& store,
                const Group& world)
      : blueprint_(blueprint), share_(share), initial_(initial), store_(store), world_(world) {}

  // Sets this rank's pieces of a parameter to their values before training.
  void start(ParameterId id) const;
  // Sets its pieces of the trained weights and of their optimizer state.
  void read(const Checkpoint& checkpoint) const;

  WeightSource weights() const;  // Unrounded.
  // An unrounded export, and optimizer.safetensors if the optimizer has state.
  void write(const fs::path& folder) const;

 private:
  // A weight has the columns of a first moment.
  at::Tensor own_columns(ParameterId id, const at::Tensor& whole_rows, Slot slot = Slot::first_moment) const;
  at::Tensor initial_piece(const Piece& piece) const;
  void visit_pieces(ParameterId id, const std::function<at::Tensor(const Piece&)>& read, const BlockVisitor& visit,
                    Slot slot = Slot::first_moment) const;

  const Blueprint& blueprint_;
  const ParameterTable& share_;
  const InitialWeights& initial_;
  Store& store_;
  const Group& world_;
};

}  // namespace drover
