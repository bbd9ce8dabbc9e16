#include "optim/optimizer.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "base/trace.h"

namespace drover {
namespace {

kernels::AdamWStep adamw_step(const Config& config, int64_t step, double learning_rate, double decay, double clip) {
  const auto single = [](double value) { return static_cast<float>(value); };
  return {.learning_rate = single(learning_rate),
          .beta1 = single(config.adam_beta1),
          .beta2 = single(config.adam_beta2),
          .one_minus_beta1 = single(1 - config.adam_beta1),
          .one_minus_beta2 = single(1 - config.adam_beta2),
          .epsilon = single(config.adam_epsilon),
          .weight_decay = single(decay),
          .bias_correction1 = single(1 - std::pow(config.adam_beta1, step)),
          .bias_correction2 = single(1 - std::pow(config.adam_beta2, step)),
          .gradient_scale = single(clip)};
}

}  // namespace

std::vector<Piece> Optimizer::elementwise_pieces() const {
  std::vector<Piece> pieces;
  std::ranges::copy_if(context_.store.trained_pieces(), std::back_inserter(pieces), [&](const Piece& piece) {
    const Parameter& row = context_.table[piece.id];
    return !takes_muon(context_.config.optimizer, row) && !context_.store.resting_units().contains(row.unit);
  });
  return pieces;
}

double Optimizer::sum_of_squares() const {
  const TraceSpan span(SpanKind::phase, "gradient norm");
  const at::Tensor total = at::zeros({}, context_.store.compute_options().dtype(at::kDouble));
  context_.store.for_each_gradient(
      [&](const at::Tensor& gradient) { context_.operations.add_sum_of_squares(gradient, total); });
  return total.item<double>() / std::pow(context_.store.gradient_scale(), 2);
}

void Optimizer::update(int64_t step, double learning_rate, double norm) {
  const TraceSpan span(SpanKind::phase, "update");
  const Config& config = context_.config;
  // The 1e-6 is torch.nn.utils.clip_grad_norm_'s.
  const double clip = (config.max_grad_norm > 0 ? std::min(1.0, config.max_grad_norm / (norm + 1e-6)) : 1) /
                      context_.store.gradient_scale();
  const bool has_own_rate = config.muon_learning_rate && config.learning_rate > 0;
  muon_.update(has_own_rate ? learning_rate / *config.learning_rate * *config.muon_learning_rate : learning_rate, clip);
  const std::vector<int64_t>& updates = updates_.through(config, step);
  context_.store.update(elementwise_pieces(), [&](const TrainedPiece& part) {
    const Parameter& row = context_.table[part.piece.id];
    const double decay = row.is_decayed() ? config.weight_decay : 0;
    const kernels::AdamWStep adamw = adamw_step(config, updates[row.unit], learning_rate, decay, clip);
    if (!part.state.empty() && part.state[0].scalar_type() == at::kByte) {
      context_.operations.adamw_8bit(
          adamw, {part.master, part.gradient, part.state[0], part.state[1], part.weight, part.state[2], part.state[3]});
    } else if (config.optimizer != OptimizerKind::sgd) {
      context_.operations.adamw(adamw, {part.master, part.gradient, part.state[0], part.state[1], part.weight});
    } else {
      part.master.sub_(part.gradient.mul_(clip).add_(part.master, decay), learning_rate);
      part.gradient.zero_();
      part.weight.copy_(part.master);
    }
  });
  context_.store.finish_update();
}

void Optimizer::discard_gradients() const { context_.store.discard_gradients(); }

}  // namespace drover
