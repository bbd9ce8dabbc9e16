// The value that each parameter has before training.
#pragma once

#include <ATen/core/Tensor.h>

#include "checkpoint/loading/weight_sources.h"
#include "params/chunks.h"

namespace drover::checkpoint {

class InitialWeights {
 public:
  // Keeps a reference to `table`, which is the whole model's. Throws InputError if the two copies of a tied matrix
  // differ.
  InitialWeights(const model::ModelSpec& model, const params::ParameterTable& table, WeightSources sources,
                 uint64_t seed);

  // On the host, in the table's shape, and unrounded but by LoftQ. Rows for new tokens are the mean of the stored ones.
  at::Tensor read(const params::Chunk& chunk) const;
  const StoredTensor& stored(params::ParameterId id) const { return sources_.tensors[id].value(); }
  FloatType type(params::ParameterId id) const;  // That in which it is read.
  // The same with the parameter's adapter, if it has one, merged in.
  at::Tensor read_merged(const params::Chunk& chunk) const;
  // In fp32: `rows`, which stand for that chunk of a linear layer, plus its LoRA matrices' product.
  at::Tensor with_lora(const params::Chunk& chunk, const at::Tensor& rows) const;

  // Of three rows of each tensor in the files: enough to tell one base model from another.
  std::string fingerprint(bool frozen_only) const;

  const WeightSources& sources() const { return sources_; }
  // For a parameter that is in no file: what it starts from in place of a random draw.
  void set_start(params::ParameterId id, at::Tensor value) { starts_[id] = std::move(value); }

 private:
  at::Tensor draw(const params::Chunk& chunk) const;
  at::Tensor replaced_rows(const params::Chunk& chunk) const;  // What token rows start from.

  const params::ParameterTable& table_;
  WeightSources sources_;
  std::map<params::ParameterId, at::Tensor> starts_;
  uint64_t seed_;
  std::optional<int64_t> padding_token_;
};

}  // namespace drover::checkpoint
