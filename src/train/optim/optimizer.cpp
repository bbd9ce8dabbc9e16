#include "train/optim/optimizer.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "base/trace.h"

namespace drover::train {
namespace {

kernels::AdamWStep adamw_step(const config::OptimizerConfig& config, int64_t step, double learning_rate, double decay,
                              double clip) {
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

std::vector<params::Chunk> Optimizer::elementwise_chunks() const {
  std::vector<params::Chunk> chunks;
  std::ranges::copy_if(context_.store.trained_chunks(), std::back_inserter(chunks), [&](const params::Chunk& chunk) {
    const params::Parameter& parameter = context_.table[chunk.id];
    return !params::takes_muon(context_.config.optimizer, parameter) &&
           !context_.store.frozen_units().contains(parameter.unit);
  });
  return chunks;
}

double Optimizer::sum_of_squares() const {
  const TraceSpan span(SpanKind::phase, "gradient norm");
  const at::Tensor total = at::zeros({}, context_.store.compute_options().dtype(at::kDouble));
  context_.store.for_each_gradient([&](const at::Tensor& gradient, double share) {
    context_.operations.add_sum_of_squares(gradient, share, total);
  });
  return total.item<double>() / std::pow(context_.store.gradient_scale(), 2);
}

void Optimizer::update(int64_t step, double learning_rate, double norm) {
  const TraceSpan span(SpanKind::phase, "update");
  const config::OptimizerConfig& config = context_.config;
  // The 1e-6 is torch.nn.utils.clip_grad_norm_'s.
  const double clip = (config.max_grad_norm > 0 ? std::min(1.0, config.max_grad_norm / (norm + 1e-6)) : 1) /
                      context_.store.gradient_scale();
  const bool has_own_rate = config.muon_learning_rate && config.learning_rate > 0;
  muon_.update(has_own_rate ? learning_rate / *config.learning_rate * *config.muon_learning_rate : learning_rate, clip);
  const std::vector<int64_t>& updates = updates_.through(step);
  context_.store.update(elementwise_chunks(), [&](const params::TrainedChunk& part) {
    const params::Parameter& parameter = context_.table[part.chunk.id];
    const double decay = parameter.policy.decays ? config.weight_decay : 0;
    const double rate = learning_rate * parameter.rate_factor;
    const kernels::AdamWStep adamw = adamw_step(config, updates[parameter.unit], rate, decay, clip);
    if (!part.state.empty() && part.state[0].scalar_type() == at::kByte) {
      context_.operations.adamw_8bit(
          adamw, {part.master, part.gradient, part.state[0], part.state[1], part.weight, part.state[2], part.state[3]});
    } else if (config.optimizer != config::OptimizerKind::sgd) {
      context_.operations.adamw(adamw, {part.master, part.gradient, part.state[0], part.state[1], part.weight});
    } else {
      part.master.sub_(part.gradient.mul_(clip).add_(part.master, decay), rate);
      part.gradient.zero_();
      part.weight.copy_(part.master);
    }
  });
  context_.store.finish_update();
}

void Optimizer::discard_gradients() const { context_.store.discard_gradients(); }

}  // namespace drover::train
