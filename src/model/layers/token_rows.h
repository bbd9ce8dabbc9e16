// The adapter of params/token_rows.h. It adds the difference between its rows and the frozen ones that they replace, so
// the frozen matrix is neither changed nor copied. A tensor-parallel rank handles the tokens of its own rows.
#pragma once

#include "model/layers/forward_context.h"
#include "params/parameter_table.h"

namespace drover::model {

class TokenRows {
 public:
  // Unset if `module` has no such rows, or this rank none of their tokens.
  static std::optional<TokenRows> of(const params::ParameterTable& table, const std::string& module);

  // In the embedding, whose result and gradient are fp32.
  void look_up(const ForwardContext& context, const at::Tensor& out) const;
  void look_up_backward(const ForwardContext& context, std::optional<int64_t> padding_token,
                        const at::Tensor& out_grad) const;

  // In the head. Both add to their last argument, which is fp32.
  void project(const ForwardContext& context, const at::Tensor& x, float scale, const at::Tensor& logits) const;
  void project_backward(const ForwardContext& context, const at::Tensor& x, float scale, const at::Tensor& logits_grad,
                        const at::Tensor& x_grad) const;

 private:
  at::Tensor differences(const ForwardContext& context) const;  // fp32 [own tokens, hidden_size]
  void add_gradient(const ForwardContext& context, const at::Tensor& out_grad, const at::Tensor& x, float scale) const;

  params::ParameterId frozen_ = 0, trained_ = 0;
  // For each of this rank's tokens: its id, and its row in each of the two.
  std::vector<int64_t> tokens_, frozen_rows_, trained_rows_;
};

}  // namespace drover::model
