// A rank's tensors, to and from files in which they are whole and named as in an export. So nothing in a checkpoint
// tells how the run was laid out.
#pragma once

#include "checkpoint/export.h"
#include "checkpoint/loading/initial_weights.h"
#include "params/store.h"

namespace drover::checkpoint {

class TrainingState {
 public:
  // Keeps the references. `shard` is the table that `store` has.
  TrainingState(const ModelSource& source, const params::ParameterTable& shard, const InitialWeights& initial,
                params::Store& store, const comm::Group& world)
      : source_(source), shard_(shard), initial_(initial), store_(store), world_(world) {}

  // Sets this rank's chunks of a parameter to their values before training.
  void start(params::ParameterId id) const;
  // Sets its chunks of the trained weights and of their optimizer state.
  void read(const Checkpoint& checkpoint) const;

  WeightSource weights() const;  // Unrounded.
  // An unrounded export, and optimizer.safetensors if the optimizer has state.
  void write(const fs::path& folder) const;

 private:
  // A weight has the columns of a first moment.
  at::Tensor own_columns(params::ParameterId id, const at::Tensor& whole_rows,
                         params::Slot slot = params::Slot::first_moment) const;
  at::Tensor initial_chunk(const params::Chunk& chunk) const;
  void visit_chunks(params::ParameterId id, const std::function<at::Tensor(const params::Chunk&)>& read,
                    const BlockVisitor& visit, params::Slot slot = params::Slot::first_moment) const;

  const ModelSource& source_;
  const params::ParameterTable& shard_;
  const InitialWeights& initial_;
  params::Store& store_;
  const comm::Group& world_;
};

}  // namespace drover::checkpoint
