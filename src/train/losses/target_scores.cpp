#include "train/losses/target_scores.h"

namespace drover::train {

at::Tensor log_probabilities(const model::Decoder& decoder, const model::ForwardContext& context, const at::Tensor& x,
                             const OwnTargets& targets, double temperature) {
  const model::Targets unweighted{.rows = targets.rows,
                                  .tokens = targets.tokens,
                                  .weights = x.new_zeros(targets.rows.sizes()),
                                  .temperature = static_cast<float>(temperature)};
  return decoder.head().cross_entropy(context, x, unweighted, {}, false).losses.neg_();
}

TargetScores::TargetScores(const model::Decoder& decoder, int64_t targets, double temperature)
    : decoder_(decoder), temperature_(temperature), scores_(decoder.upload(std::vector<float>(targets))) {}

at::Tensor TargetScores::add_loss(const model::ForwardContext& context, const data::MicroBatch& batch,
                                  const at::Tensor& x, bool /*with_gradient*/) {
  const OwnTargets own(decoder_, context, batch);
  own.part_of(scores_).copy_(decoder_.has_scalar_head() ? decoder_.scalar_head().forward(context, x, own.rows)
                                                        : log_probabilities(decoder_, context, x, own, temperature_));
  return {};
}

std::vector<float> TargetScores::shared_with_all(const at::Tensor& own, const comm::Ranks& ranks) {
  const at::Tensor sum = ranks.tensor.leads() ? own.clone() : own.new_zeros(own.sizes());
  ranks.world.all_reduce({sum}).wait();
  return ops::download<float>(sum);
}

}  // namespace drover::train
