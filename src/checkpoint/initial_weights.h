// The value that each parameter has before training.
#pragma once

#include <ATen/core/Tensor.h>

#include "checkpoint/weight_sources.h"
#include "plan/pieces.h"

namespace drover {

class InitialWeights {
 public:
  // Keeps a reference to `table`, which is the whole model's. Throws InputError if the two copies of a tied matrix
  // differ.
  InitialWeights(const ModelDescription& model, const ParameterTable& table, WeightSources sources, uint64_t seed);

  // On the host, in the table's shape, and unrounded but by LoftQ. Rows for new tokens are the mean of the stored ones.
  at::Tensor read(const Piece& piece) const;
  FloatType type(ParameterId id) const;  // That in which it is read.
  // The same with the parameter's LoRA matrices, if it has any, multiplied in.
  at::Tensor read_merged(const Piece& piece) const;

  // Of three rows of each tensor in the files: enough to tell one base model from another.
  std::string fingerprint(bool frozen_only) const;

  const WeightSources& sources() const { return sources_; }
  // For a parameter that is in no file: what it starts from in place of a random draw.
  void set_start(ParameterId id, at::Tensor value) { starts_[id] = std::move(value); }

 private:
  at::Tensor draw(const Piece& piece) const;

  const ParameterTable& table_;
  WeightSources sources_;
  std::map<ParameterId, at::Tensor> starts_;
  uint64_t seed_;
  std::optional<int64_t> padding_token_;
};

}  // namespace drover
