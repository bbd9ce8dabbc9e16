#include "train/losses/dpo.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <numeric>

namespace drover::train {
namespace {

using config::DpoLoss;

Curve sigmoid_curve(const at::Tensor& z) {
  const at::Tensor value = z.sigmoid();
  return {value, value * (1 - value)};
}

Curve square_curve(const at::Tensor& z) { return {z.square(), 2 * z}; }

// Of the losses that depend only on z, which is beta times the chosen reply's lead.
Curve of_lead(DpoLoss loss, const at::Tensor& z, double beta, double smoothing) {
  Curve logistic = logistic_loss(z);
  switch (loss) {
    case DpoLoss::hinge:
      return {(1 - z).clamp_min(0), -(z < 1).to(at::kDouble)};
    case DpoLoss::ipo: {
      const Curve miss = square_curve((z - 0.5) / beta);
      return {miss.value, miss.slope / beta};
    }
    case DpoLoss::exo_pair: {
      const Curve wins = sigmoid_curve(z);
      const at::Tensor excess = z - std::log((1 - smoothing) / smoothing);
      return {wins.value * excess - (logistic.value + z) - std::log(smoothing), wins.slope * excess};
    }
    case DpoLoss::robust:
      return logistic_loss(z, -smoothing / (1 - 2 * smoothing));
    case DpoLoss::discopop: {
      constexpr double tau = 0.05;
      const Curve mix = sigmoid_curve(z / tau);
      const at::Tensor exponential = (-z).exp(), gap = exponential - logistic.value;
      return {logistic.value + mix.value * gap,
              logistic.slope + mix.slope / tau * gap - mix.value * (exponential + logistic.slope)};
    }
    case DpoLoss::udpo: {
      if (smoothing == 0) return logistic;
      const double odds = smoothing / (1 - smoothing), factor = (1 + std::sqrt(odds)) / (1 - std::sqrt(odds));
      const Curve shifted = logistic_loss(z - std::log(odds));
      return {factor * (logistic.value - shifted.value), factor * (logistic.slope - shifted.slope)};
    }
    case DpoLoss::sigmoid_norm:
      return logistic;
    default:
      return logistic_loss(z, smoothing);
  }
}

// The slopes are by each document's reward, which is beta times its gain.
Curve of_rewards(DpoLoss loss, const at::Tensor& rewards, const DpoInputs& inputs, double beta, double smoothing) {
  const at::Tensor good = chosen(rewards), bad = rejected(rewards);
  // The second takes the negated reward.
  const auto sum = [](const Curve& of_good, const Curve& of_bad) {
    return Curve{of_good.value + of_bad.value, paired(of_good.slope, -of_bad.slope)};
  };
  switch (loss) {
    case DpoLoss::nca_pair: {
      const Curve up = logistic_loss(good), down = logistic_loss(-rewards);
      return {up.value + (chosen(down.value) + rejected(down.value)) / 2, paired(up.slope, 0 * bad) - down.slope / 2};
    }
    case DpoLoss::bco_pair:
      return sum(logistic_loss(good), logistic_loss(-bad));
    case DpoLoss::sppo_hard:
      return sum(of_lead(DpoLoss::ipo, good, beta, 0), of_lead(DpoLoss::ipo, -bad, beta, 0));
    case DpoLoss::apo_zero: {
      const Curve negated = sum(sigmoid_curve(good), sigmoid_curve(-bad));
      return {2 - negated.value, -negated.slope};
    }
    case DpoLoss::apo_down: {
      const Curve level = sigmoid_curve(good), lead = sigmoid_curve(good - bad);
      return {level.value + 1 - lead.value, paired(level.slope - lead.slope, lead.slope)};
    }
    case DpoLoss::aot:
    case DpoLoss::aot_unpaired: {
      const Curve each =
          of_lead(loss, beta * (loss == DpoLoss::aot ? inputs.aot_leads : inputs.unpaired_aot_leads), beta, smoothing);
      return {chosen(each.value), paired(chosen(each.slope), -rejected(each.slope))};
    }
    default: {
      const bool is_averaged = loss == DpoLoss::ipo || loss == DpoLoss::sigmoid_norm;
      const at::Tensor share =
          is_averaged ? inputs.lengths.clamp_min(1).reciprocal() : rewards.new_ones(rewards.sizes());
      const Curve lead = of_lead(loss, good * chosen(share) - bad * rejected(share), beta, smoothing);
      return {lead.value, paired(lead.slope, -lead.slope) * share};
    }
  }
}

std::vector<size_t> ascending_order(const std::vector<double>& values) {
  std::vector<size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return values[index]; });
  return order;
}

}  // namespace

at::Tensor paired(const at::Tensor& first, const at::Tensor& second) { return at::stack({first, second}, 1).flatten(); }

Curve logistic_loss(const at::Tensor& z, double flipped) {
  constexpr double linear_from = 40;  // Exact in fp64.
  return {at::softplus(-z, 1, linear_from) + flipped * z, z.sigmoid() - (1 - flipped)};
}

Curve dpo_loss(const config::ObjectiveConfig& config, const DpoInputs& inputs) {
  const double beta = config.trl.beta.value();
  const at::Tensor rewards = beta * inputs.gains;
  Curve total{rewards.new_zeros({rewards.size(0) / 2}), rewards.new_zeros(rewards.sizes())};
  for (size_t index = 0; const DpoLoss loss : config.dpo_loss_type) {
    const double weight = config.dpo_loss_weights[index++];
    if (loss == DpoLoss::sft) continue;
    const Curve term = of_rewards(loss, rewards, inputs, beta, config.dpo_label_smoothing);
    total.value.add_(term.value, weight);
    total.slope.add_(term.slope, weight * beta);
  }
  return total;
}

std::vector<double> sorted_leads(DpoLoss loss, std::span<const double> policy, std::span<const double> reference) {
  const bool is_paired = loss == DpoLoss::aot;
  std::vector<double> ahead, behind;
  for (size_t good = 0, bad = 1; bad < policy.size(); good += 2, bad += 2) {
    ahead.push_back(policy[good] - (is_paired ? policy[bad] : reference[good]));
    behind.push_back((is_paired ? reference[good] : policy[bad]) - reference[bad]);
  }
  const std::vector<size_t> first = ascending_order(ahead), second = ascending_order(behind);
  std::vector<double> leads(policy.size());
  for (size_t place = 0; place < first.size(); ++place)
    leads[2 * first[place]] = leads[2 * (is_paired ? first : second)[place] + 1] =
        ahead[first[place]] - behind[second[place]];
  return leads;
}

}  // namespace drover::train
