#include "train/losses/policy.h"

#include <ATen/TensorOperators.h>

#include "train/losses/target_scores.h"

namespace drover::train {

PolicyLoss::PolicyLoss(const config::TrlConfig& trl, const model::Decoder& decoder, const PolicyTargets& targets,
                       double share)
    : trl_(trl),
      decoder_(decoder),
      share_(share),
      advantages_(decoder.upload(targets.advantages)),
      weights_(decoder.upload(targets.weights)),
      sampled_(decoder.upload(targets.sampled)),
      reference_(decoder.upload(targets.reference)),
      current_(weights_.new_zeros(weights_.sizes())),
      means_(decoder, {"loss", "kl", "ratio", "clip_ratio"}) {}

// A completion's tokens have one weight, so the derivative by each has the same form as with a ratio of its own.
at::Tensor PolicyLoss::sequence_ratios(const model::ForwardContext& context, const data::MicroBatch& batch,
                                       const at::Tensor& x, const OwnTargets& own) const {
  const at::Tensor log_ratios =
      train::log_probabilities(decoder_, context, x, own, trl_.temperature.value()).to(at::kDouble) -
      own.part_of(sampled_);
  const at::Tensor documents = decoder_.upload(own.documents);
  const auto in_document = [&](const at::Tensor& values) {
    return values.new_zeros({batch.documents()}).index_add_(0, documents, values).index_select(0, documents);
  };
  return (in_document(log_ratios) / in_document(log_ratios.new_ones(log_ratios.sizes()))).exp();
}

at::Tensor PolicyLoss::derive(const Range& targets, const at::Tensor& current, const at::Tensor& shared_ratio) const {
  const auto own = [&](const at::Tensor& all) { return all.narrow(0, targets.first, targets.count).to(at::kDouble); };
  const at::Tensor advantages = own(advantages_);
  const at::Tensor weights = own(weights_);
  const at::Tensor counts = weights > 0;
  const at::Tensor own_ratio = (current - (sampled_.numel() > 0 ? own(sampled_) : current)).exp();
  const at::Tensor ratio = shared_ratio.defined() ? shared_ratio : own_ratio;
  const at::Tensor free = ratio * advantages;
  const at::Tensor held = ratio.clamp(1 - trl_.epsilon, 1 + trl_.epsilon_high.value()) * advantages;
  const at::Tensor is_clipped = held < free;
  const at::Tensor losses = -free.minimum(held);
  const at::Tensor slopes = (-free).masked_fill_(is_clipped, 0);
  if (reference_.numel() > 0) {
    const at::Tensor gap = own(reference_) - current;
    const bool corrects = trl_.use_bias_correction_kl;
    const at::Tensor divergence = corrects ? (gap.expm1() - gap) * own_ratio : gap.expm1() - gap;
    losses.add_(divergence, trl_.beta.value());
    slopes.sub_(corrects ? gap * own_ratio : gap.expm1(), trl_.beta.value());
    means_.add("kl", divergence, counts);
  }
  means_.add("loss", losses, weights);
  means_.add("ratio", ratio, counts);
  means_.add("clip_ratio", is_clipped, counts);
  return slopes * weights;
}

at::Tensor PolicyLoss::add_loss(const model::ForwardContext& context, const data::MicroBatch& batch,
                                const at::Tensor& x, bool with_gradient) {
  const OwnTargets own(decoder_, context, batch);
  // Until the policy has changed, every ratio is 1.
  const bool shares_ratios = trl_.importance_sampling_level == config::RatioLevel::sequence && sampled_.numel() > 0;
  const at::Tensor ratios = shares_ratios ? sequence_ratios(context, batch, x, own) : at::Tensor();
  const auto weigh = [&](const Range& chunk, const at::Tensor& losses) {
    return derive({own.first + chunk.first, chunk.count}, -losses.to(at::kDouble),
                  shares_ratios ? ratios.narrow(0, chunk.first, chunk.count) : at::Tensor())
        .mul_(-share_)
        .to(at::kFloat);
  };
  const model::Targets targets{.rows = own.rows,
                               .tokens = own.tokens,
                               .weigh = weigh,
                               .temperature = static_cast<float>(trl_.temperature.value())};
  const model::HeadResult result = decoder_.head().cross_entropy(context, x, targets, {}, with_gradient);
  own.part_of(current_).sub_(result.losses);
  return result.x_grad;
}

std::vector<float> PolicyLoss::log_probabilities() const {
  return TargetScores::shared_with_all(current_, decoder_.ranks());
}

ValueLoss::ValueLoss(const config::TrlConfig& trl, const model::Decoder& decoder, const std::vector<float>& sampled,
                     const std::vector<float>& returns)
    : trl_(trl),
      decoder_(decoder),
      sampled_(decoder.upload(sampled)),
      returns_(decoder.upload(returns)),
      means_(decoder, {"value_loss", "value_clip_ratio"}) {}

at::Tensor ValueLoss::add_loss(const model::ForwardContext& context, const data::MicroBatch& batch, const at::Tensor& x,
                               bool with_gradient) {
  const OwnTargets own(decoder_, context, batch);
  const at::Tensor values = decoder_.scalar_head().forward(context, x, own.rows);
  const at::Tensor sampled = own.part_of(sampled_);
  const at::Tensor free = values - own.part_of(returns_);
  const at::Tensor held =
      values.maximum(sampled - trl_.cliprange_value).minimum(sampled + trl_.cliprange_value) - own.part_of(returns_);
  const at::Tensor is_clipped = held.abs() > free.abs();
  means_.add("value_loss", free.square().maximum(held.square()) / 2);
  means_.add("value_clip_ratio", is_clipped);
  if (!with_gradient) return {};
  const double weight = trl_.vf_coef / static_cast<double>(returns_.numel());
  return decoder_.scalar_head().backward(context, x, own.rows, free.masked_fill(is_clipped, 0) * weight);
}

}  // namespace drover::train
