// What layers see of a rank's parameters. The store implements it, and so does a dry run.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "params/parameter.h"

namespace drover::params {

class Weights {
 public:
  virtual ~Weights() = default;

  // The device, and the type of matrices and of the activations inside a block.
  virtual at::TensorOptions compute_options() const = 0;

  // What is offloaded or sharded must have been fetched; these wait for it. A quantised weight is its rows of bytes.
  at::Tensor weight(ParameterId id) const { return stacked_weight({id}); }
  // Neighbours in the table, or the LoRA A matrices of such neighbours, stacked along their first dimension without a
  // copy.
  virtual at::Tensor stacked_weight(const std::vector<ParameterId>& ids) const = 0;
  // fp32, and to be added to. Undefined unless the parameter is trained in this step.
  at::Tensor gradient(ParameterId id) const { return stacked_gradient({id}); }
  virtual at::Tensor stacked_gradient(
      const std::vector<ParameterId>& ids) const = 0;  // Undefined unless all are trained.
  // [count, rows, columns] from matrices that lie evenly apart, as those of experts do. It may skip some of them.
  virtual at::Tensor batched(int64_t count, const std::function<at::Tensor(int64_t)>& matrix) const = 0;

  // Backward passes start from this multiple of the loss's gradient.
  virtual double gradient_scale() const { return 1; }
};

}  // namespace drover::params
