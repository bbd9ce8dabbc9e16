#include "optim/optimizer.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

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

int64_t optimizer_slots(OptimizerKind kind) { return kind == OptimizerKind::adamw ? 2 : 0; }

double Optimizer::gradient_norm() const {
  const at::Tensor total = at::zeros({}, store_.compute_options().dtype(at::kDouble));
  for (const ParameterId id : store_.trained()) operations_.add_sum_of_squares(store_.gradient(id), total);
  return std::sqrt(total.item<double>());
}

void Optimizer::update(int64_t step, double learning_rate, double norm) const {
  // The 1e-6 is torch.nn.utils.clip_grad_norm_'s.
  const double clip = config_.max_grad_norm > 0 ? std::min(1.0, config_.max_grad_norm / (norm + 1e-6)) : 1;
  for (const ParameterId id : store_.trained()) {
    const double decay = table_[id].is_decayed() ? config_.weight_decay : 0;
    const at::Tensor& master = store_.master(id);
    const at::Tensor& gradient = store_.gradient(id);
    if (config_.optimizer == OptimizerKind::adamw) {
      operations_.adamw(
          adamw_step(config_, step, learning_rate, decay, clip),
          {master, gradient, store_.optimizer_state(id, 0), store_.optimizer_state(id, 1), store_.weight(id)});
    } else {
      master.sub_(gradient.mul_(clip).add_(master, decay), learning_rate);
      gradient.zero_();
      store_.weight(id).copy_(master);
    }
  }
}

}  // namespace drover
