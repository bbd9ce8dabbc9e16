#include "objectives/target_scores.h"

namespace drover {

at::Tensor log_probabilities(const Decoder& decoder, const Pass& pass, const at::Tensor& x, const OwnTargets& targets,
                             double temperature) {
  const Targets unweighted{.rows = targets.rows,
                           .tokens = targets.tokens,
                           .weights = x.new_zeros(targets.rows.sizes()),
                           .temperature = static_cast<float>(temperature)};
  return decoder.head().cross_entropy(pass, x, unweighted, {}, false).losses.neg_();
}

TargetScores::TargetScores(const Decoder& decoder, int64_t targets, double temperature)
    : decoder_(decoder), temperature_(temperature), scores_(decoder.upload(std::vector<float>(targets))) {}

at::Tensor TargetScores::add_loss(const Pass& pass, const MicroBatch& batch, const at::Tensor& x,
                                  bool /*with_gradient*/) {
  const OwnTargets own(decoder_, pass, batch);
  own.part_of(scores_).copy_(decoder_.has_scalar_head() ? decoder_.scalar_head().forward(pass, x, own.rows)
                                                        : log_probabilities(decoder_, pass, x, own, temperature_));
  return {};
}

std::vector<float> TargetScores::shared_with_all(const at::Tensor& own, const Ranks& ranks) {
  const at::Tensor sum = ranks.tensor.leads() ? own.clone() : own.new_zeros(own.sizes());
  ranks.world.all_reduce({sum}).wait();
  return download<float>(sum);
}

}  // namespace drover
