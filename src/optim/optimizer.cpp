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

double Optimizer::sum_of_squares() const {
  const at::Tensor total = at::zeros({}, store_.compute_options().dtype(at::kDouble));
  store_.for_each_gradient([&](const at::Tensor& gradient) { operations_.add_sum_of_squares(gradient, total); });
  return total.item<double>();
}

void Optimizer::update(int64_t step, double learning_rate, double norm) const {
  // The 1e-6 is torch.nn.utils.clip_grad_norm_'s.
  const double clip = config_.max_grad_norm > 0 ? std::min(1.0, config_.max_grad_norm / (norm + 1e-6)) : 1;
  store_.update([&](const TrainedPiece& piece) {
    const double decay = table_[piece.id].is_decayed() ? config_.weight_decay : 0;
    if (config_.optimizer == OptimizerKind::adamw) {
      operations_.adamw(adamw_step(config_, step, learning_rate, decay, clip),
                        {piece.master, piece.gradient, piece.state[0], piece.state[1], piece.weight});
    } else {
      piece.master.sub_(piece.gradient.mul_(clip).add_(piece.master, decay), learning_rate);
      piece.gradient.zero_();
      piece.weight.copy_(piece.master);
    }
  });
}

}  // namespace drover
