// A mixture of gated MLPs, each of which multiplies its own run of the tokens sorted by expert.
#pragma once

#include "layers/linear.h"
#include "layers/router.h"

namespace drover {

// A pick's weight multiplies its activation and not its result, so that the results need not be kept.
class Experts {
 public:
  Experts(const ModelDescription& model, const ParameterTable& table, int64_t block);

  // As Mlp's, but the results are fp32.
  at::Tensor forward(const Pass& pass, const at::Tensor& x, Tape& tape) const;
  at::Tensor backward(const Pass& pass, const at::Tensor& x, const at::Tensor& out_grad, Tape& tape) const;

 private:
  class Taken;

  Router router_;
  std::vector<Linear> inputs_;  // By expert.
  std::vector<Linear> outputs_;
  kernels::Activation activation_;
  bool has_dropout_;
};

}  // namespace drover
