// The experts that the router chooses among: sends each its tokens, runs them, and sums each token's results.
#pragma once

#include "model/experts/dispatch.h"
#include "model/experts/expert_bias.h"
#include "model/experts/router.h"

namespace drover::model {

// A choice's weight multiplies its activation and not its result, so that the results need not be saved.
class RoutedExperts {
 public:
  RoutedExperts(const Scope& scope, const ExpertsSpec& spec);

  // The result is fp32.
  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, const Router::Routing& routing,
                     SavedTensors& saved) const;
  // The fp32 gradients of `x` and of the routing's weights.
  std::pair<at::Tensor, at::Tensor> backward(const ForwardContext& context, const at::Tensor& x,
                                             const at::Tensor& out_grad, SavedTensors& saved) const;

 private:
  void add_expert(const Scope& scope, int64_t index, const params::Dimension& width,
                  const std::vector<params::Dimension>& inputs);
  bool is_interleaved() const { return spec_.files == ExpertFiles::interleaved; }
  ExpertRows rows_of(const ForwardContext& context, const Dispatch& dispatch) const;
  at::Tensor weighted_activation(const ForwardContext& context, const at::Tensor& projected,
                                 const at::Tensor& weights) const;

  ExpertsSpec spec_;
  GroupedLinear input_;
  GroupedLinear output_;
  std::optional<ExpertBias> input_bias_, output_bias_;
  bool has_dropout_;
  bool are_alike_ = false;
};

}  // namespace drover::model
