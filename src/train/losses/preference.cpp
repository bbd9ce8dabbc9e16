#include "train/losses/preference.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>

#include "train/losses/target_scores.h"

namespace drover::train {
namespace {

at::Tensor chosen(const at::Tensor& documents) { return documents.slice(0, 0, std::nullopt, 2); }
at::Tensor rejected(const at::Tensor& documents) { return documents.slice(0, 1, std::nullopt, 2); }
at::Tensor paired(const at::Tensor& first, const at::Tensor& second) { return at::stack({first, second}, 1).flatten(); }

// A function's values, and its derivatives there.
struct Curve {
  at::Tensor value;
  at::Tensor slope;
};

// -log sigmoid(z), where the share `flipped` of the labels is taken to be wrong.
Curve logistic_loss(const at::Tensor& z, double flipped) {
  constexpr double linear_from = 40;  // Exact in fp64.
  return {at::softplus(-z, 1, linear_from) + flipped * z, z.sigmoid() - (1 - flipped)};
}

// The log of the odds for a log-probability, which rounding may have made 0.
Curve log_odds(const at::Tensor& log_probability) {
  const at::Tensor rest = -log_probability.clamp_max(-1e-8).expm1();
  return {log_probability - rest.log(), rest.reciprocal()};
}

}  // namespace

double imitation_weight(const config::ObjectiveConfig& config) {
  if (config.rl == config::RlKind::orpo) return 1;
  return config.rl == config::RlKind::simpo ? config.cpo_alpha : 0;
}

PreferenceLoss::PreferenceLoss(const config::Config& config, const model::Decoder& decoder, const PreferenceStep& step)
    : config_(config),
      decoder_(decoder),
      samples_(static_cast<double>(step.samples)),
      imitation_(imitation_weight(config) / static_cast<double>(std::max<int64_t>(1, step.imitated_targets))),
      divergence_(step.divergence),
      reference_(decoder.upload(step.reference)),
      signs_(decoder.upload(step.signs)),
      means_(decoder, {"loss", "nll_loss", "reward_chosen", "reward_rejected", "margin", "accuracy", "length_chosen",
                       "length_rejected"}) {}

at::Tensor PreferenceLoss::pair_losses(const Replies& replies) const {
  const config::RlKind kind = config_.rl;
  const double beta = config_.trl.beta.value_or(1);
  const at::Tensor gains = replies.reference.defined() ? replies.sums - replies.reference : replies.sums;
  const bool is_averaged = kind == config::RlKind::ipo || kind == config::RlKind::simpo || kind == config::RlKind::orpo;
  const at::Tensor share = is_averaged ? replies.lengths.clamp_min(1).reciprocal() : gains.new_ones(gains.sizes());
  const at::Tensor rewards = beta * (kind == config::RlKind::ipo ? gains : gains * share);

  // Each loss is a function of how much more merit the chosen reply has than the rejected.
  Curve merit{gains * share, share};
  if (kind == config::RlKind::orpo) {
    merit = log_odds(merit.value);
    merit.slope.mul_(share);
  } else if (kind != config::RlKind::ipo) {
    merit = {rewards, beta * share};
  }
  const at::Tensor lead = chosen(merit.value) - rejected(merit.value);
  Curve loss;
  if (kind == config::RlKind::ipo) {
    const at::Tensor miss = lead - 1 / (2 * beta);
    loss = {miss.square(), 2 * miss};
  } else {
    loss = logistic_loss(lead - (kind == config::RlKind::simpo ? config_.simpo_gamma : 0),
                         kind == config::RlKind::dpo ? config_.dpo_label_smoothing : 0);
  }
  if (kind == config::RlKind::orpo) loss = {beta * loss.value, beta * loss.slope};
  at::Tensor gradient = paired(loss.slope, -loss.slope) * merit.slope;
  if (const double centring = config_.center_rewards_coefficient; config_.reward_model && centring > 0) {
    const at::Tensor both = chosen(rewards) + rejected(rewards);
    loss.value.add_(both.square(), centring);
    gradient.add_(paired(both, both), 2 * centring);
  }

  if (!replies.count) return gradient;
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
  const Replies replies{totals[0], totals[1], of_batch(reference_), of_batch(signs_), context.ranks.context.leads()};
  const at::Tensor by_document = config_.rl == config::RlKind::kto ? unpaired_losses(replies) : pair_losses(replies);
  const at::Tensor by_score = by_document.index_select(0, documents) * in_reply / samples_;
  if (imitation_ > 0) {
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
