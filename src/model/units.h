// The pieces that the engine schedules. Between two units there is only the residual stream: fp32 [tokens, width].
#pragma once

#include <memory>

#include "layers/pass.h"

namespace drover {

class Unit {
 public:
  virtual ~Unit() = default;

  // Running it again gives the same result, and changes nothing but `tape`.
  virtual at::Tensor forward(const Pass& pass, const at::Tensor& x, Tape& tape) const = 0;
  // Adds to the store's gradients, and turns `gradient` from that of the output into that of the input.
  virtual void backward(const Pass& pass, const at::Tensor& gradient, Tape& tape) const = 0;
};

// It has no input but the pass's ids and positions.
std::unique_ptr<Unit> make_embedding(const ModelDescription& model, const ParameterTable& table);
std::unique_ptr<Unit> make_block(const ModelDescription& model, const ParameterTable& table, int64_t block);

}  // namespace drover
