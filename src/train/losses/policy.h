// The clipped losses of GRPO and PPO. Their vectors have an element for each target of an update, in the order of its
// rows.
#pragma once

#include "train/losses/targets.h"

namespace drover::train {

struct PolicyTargets {
  std::vector<float> advantages;
  std::vector<float> weights;    // The loss is the sum of the tokens' losses times these.
  std::vector<float> sampled;    // Log-probabilities at the rollout. Empty if the policy has not changed since.
  std::vector<float> reference;  // And at step 0. Empty without a KL term.
};

class PolicyLoss final : public engine::LossFunction {
 public:
  // `share` scales the gradient alone. Keeps references to the first two.
  PolicyLoss(const config::TrlConfig& trl, const model::Decoder& decoder, const PolicyTargets& targets, double share);

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override;

  // All ranks call these. `loss` is a mean by the targets' weights.
  Means means() const { return means_.over_ranks(); }
  std::vector<float> log_probabilities() const;

 private:
  // GSPO's: for each target, the geometric mean of the ratios in its completion.
  at::Tensor sequence_ratios(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                             const OwnTargets& own) const;
  // The derivative of the loss by the log-probabilities of these targets. `shared_ratio` is GSPO's, or undefined.
  at::Tensor derive(const Range& targets, const at::Tensor& current, const at::Tensor& shared_ratio) const;

  const config::TrlConfig& trl_;
  const model::Decoder& decoder_;
  double share_;
  at::Tensor advantages_, weights_, sampled_, reference_, current_;
  DeviceMeans means_;
};

// Half the squared error of the values against the returns, and no less than that of values held near the rollout's.
class ValueLoss final : public engine::LossFunction {
 public:
  // The gradient is that of `vf_coef` times the mean. Keeps references to the first two.
  ValueLoss(const config::TrlConfig& trl, const model::Decoder& decoder, const std::vector<float>& sampled,
            const std::vector<float>& returns);

  at::Tensor add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                      bool with_gradient) override;
  Means means() const { return means_.over_ranks(); }

 private:
  const config::TrlConfig& trl_;
  const model::Decoder& decoder_;
  at::Tensor sampled_, returns_;
  DeviceMeans means_;
};

}  // namespace drover::train
