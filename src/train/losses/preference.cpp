#include "train/losses/preference.h"

#include <ATen/TensorOperators.h>

#include "train/losses/target_scores.h"

namespace drover::train {
namespace {

// The log of the odds for a log-probability, which rounding may have made 0.
Curve log_odds(const at::Tensor& log_probability) {
  const at::Tensor rest = -log_probability.clamp_max(-1e-8).expm1();
  return {log_probability - rest.log(), rest.reciprocal()};
}

}  // namespace

double imitation_weight(const config::ObjectiveConfig& config) {
  if (config.rl == config::RlKind::orpo) return 1;
  if (config.rl == config::RlKind::simpo) return config.cpo_alpha;
  double weight = config.rpo_alpha;
  for (size_t index = 0; index < config.dpo_loss_type.size(); ++index)
    weight += config.dpo_loss_type[index] == config::DpoLoss::sft ? config.dpo_loss_weights[index] : 0;
  return weight;
}

PreferenceLoss::PreferenceLoss(const config::Config& config, const model::Decoder& decoder, const PreferenceStep& step)
    : config_(config),
      decoder_(decoder),
      samples_(static_cast<double>(step.samples)),
      imitation_(imitation_weight(config) / static_cast<double>(std::max<int64_t>(1, step.imitated_targets))),
      divergence_(step.divergence),
      reference_(decoder.upload(step.reference)),
      signs_(decoder.upload(step.signs)),
      aot_leads_(decoder.upload(step.aot_leads)),
      unpaired_aot_leads_(decoder.upload(step.unpaired_aot_leads)),
      means_(decoder, {"loss", "nll_loss", "reward_chosen", "reward_rejected", "margin", "accuracy", "length_chosen",
                       "length_rejected"}) {}

// Each of these is a function of how much more merit the chosen reply has than the rejected.
Curve PreferenceLoss::loss_without_reference(const at::Tensor& scores) const {
  const double beta = config_.trl.beta.value_or(1);
  const bool is_orpo = config_.rl == config::RlKind::orpo;
  const Curve merit = is_orpo ? log_odds(scores) : Curve{beta * scores, scores.new_full(scores.sizes(), beta)};
  const Curve lead = logistic_loss(chosen(merit.value) - rejected(merit.value) -
                                   (config_.rl == config::RlKind::simpo ? config_.simpo_gamma : 0));
  const double weight = is_orpo ? beta : 1;
  Curve loss{weight * lead.value, weight * paired(lead.slope, -lead.slope) * merit.slope};
  if (const double centring = config_.center_rewards_coefficient; centring > 0) {
    const at::Tensor both = chosen(scores) + rejected(scores);
    loss.value.add_(both.square(), centring);
    loss.slope.add_(paired(both, both), 2 * centring);
  }
  return loss;
}

at::Tensor PreferenceLoss::pair_losses(const Replies& replies) const {
  const bool is_averaged = config_.rl == config::RlKind::simpo || config_.rl == config::RlKind::orpo;
  const bool is_dpo = config_.rl == config::RlKind::dpo || config_.rl == config::RlKind::ipo;
  const at::Tensor lengths = replies.lengths.clamp_min(1);
  const at::Tensor gains = replies.reference.defined() ? replies.sums - replies.reference : replies.sums;
  const at::Tensor scores = is_averaged ? gains / lengths : gains;
  const Curve loss = is_dpo ? dpo_loss(config_, {gains, lengths, replies.aot_leads, replies.unpaired_aot_leads})
                            : loss_without_reference(scores);
  at::Tensor gradient = is_averaged ? loss.slope / lengths : loss.slope;

  if (!replies.count) return gradient;
  const at::Tensor rewards = config_.trl.beta.value_or(1) * scores;
  means_.add("loss", loss.value);
  means_.add("reward_chosen", chosen(rewards));
  means_.add("reward_rejected", rejected(rewards));
  means_.add("margin", chosen(rewards) - rejected(rewards));
  means_.add("accuracy", chosen(rewards) > rejected(rewards));
  if (config_.reward_model) return gradient;
  means_.add("length_chosen", chosen(replies.lengths));
  means_.add("length_rejected", rejected(replies.lengths));
  return gradient;
}

at::Tensor PreferenceLoss::unpaired_losses(const Replies& replies) const {
  const double beta = config_.trl.beta.value();
  const at::Tensor desirable = (replies.signs + 1) / 2;
  const at::Tensor weights =
      desirable * config_.kto_desirable_weight + (1 - desirable) * config_.kto_undesirable_weight;
  const at::Tensor gains = replies.sums - replies.reference;
  const at::Tensor value = (beta * replies.signs * (gains - divergence_)).sigmoid();
  if (replies.count) {
    means_.add("loss", weights * (1 - value));
    means_.add("reward_chosen", beta * gains, desirable);
    means_.add("reward_rejected", beta * gains, 1 - desirable);
    means_.add("length_chosen", replies.lengths, desirable);
    means_.add("length_rejected", replies.lengths, 1 - desirable);
  }
  return -beta * weights * replies.signs * value * (1 - value);
}

// A target's weight depends on its whole pair, so the head runs forward once for that and again for the gradient.
at::Tensor PreferenceLoss::add_loss(const model::ForwardContext& context, const data::MicroBatch& batch,
                                    const at::Tensor& x, bool with_gradient) {
  const OwnTargets own(decoder_, context, batch);
  const at::Tensor scores = decoder_.has_scalar_head() ? decoder_.scalar_head().forward(context, x, own.rows)
                                                       : log_probabilities(decoder_, context, x, own, 1);
  const at::Tensor documents = decoder_.upload(own.documents);
  const at::Tensor in_reply = decoder_.upload(own.weights);
  at::Tensor totals = in_reply.new_zeros({2, batch.documents()});
  totals[0].index_add_(0, documents, in_reply * scores);
  totals[1].index_add_(0, documents, in_reply);
  if (const comm::Group& group = context.ranks.context; group.size() > 1) {
    // As two fp32 parts, since a sum of hundreds would otherwise lose the digits in which the replies differ.
    const at::Tensor coarse = totals.round().to(at::kFloat);
    const at::Tensor fine = (totals - coarse).to(at::kFloat);
    group.all_reduce({coarse, fine}).wait();
    totals = coarse.to(at::kDouble) + fine;
  }
  const auto of_batch = [&](const at::Tensor& all) {
    return all.numel() > 0 ? all.narrow(0, batch.first_document, batch.documents()) : at::Tensor();
  };
  const Replies replies{totals[0],
                        totals[1],
                        of_batch(reference_),
                        of_batch(signs_),
                        of_batch(aot_leads_),
                        of_batch(unpaired_aot_leads_),
                        context.ranks.context.leads()};
  const at::Tensor by_document = config_.rl == config::RlKind::kto ? unpaired_losses(replies) : pair_losses(replies);
  const at::Tensor by_score = by_document.index_select(0, documents) * in_reply / samples_;
  if (imitation_ != 0) {
    const at::Tensor is_chosen = documents.remainder(2).eq(0).to(at::kDouble);
    means_.add("nll_loss", -scores, is_chosen);
    by_score.sub_(is_chosen, imitation_);
  }

  if (!with_gradient) return {};
  if (decoder_.has_scalar_head()) return decoder_.scalar_head().backward(context, x, own.rows, by_score);
  return decoder_.head()
      .cross_entropy(context, x, {own.rows, own.tokens, by_score.neg().to(at::kFloat)}, {}, true)
      .x_grad;
}

}  // namespace drover::train
