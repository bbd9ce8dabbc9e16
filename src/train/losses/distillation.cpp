#include "train/losses/distillation.h"

#include <ATen/TensorOperators.h>

namespace drover::train {

at::Tensor TeacherStates::add_loss(const model::ForwardContext& context, const data::MicroBatch& batch,
                                   const at::Tensor& x, bool /*with_gradient*/) {
  const OwnTargets own(teacher_, context, batch);
  states_[&batch] = teacher_.head().input(context, context.ops.gather_rows(x, own.rows));
  return {};
}

DistillationLoss::DistillationLoss(const config::ObjectiveConfig& config, const model::Decoder& student,
                                   TeacherStates& teacher, double total_weight, double cross_entropy_weight)
    : config_(config),
      student_(student),
      teacher_(teacher),
      total_weight_(total_weight),
      cross_entropy_weight_(cross_entropy_weight),
      means_(student, {"loss", "kd_loss", "ce_loss"}) {}

at::Tensor DistillationLoss::losses_of(const model::ForwardContext& context, const Block& block,
                                       bool with_gradient) const {
  const auto weights_times = [&](double factor) {
    return context.scaled(block.weights * (factor / total_weight_)).to(at::kFloat);
  };
  const at::Tensor cross_entropies = block.logits.new_zeros(block.tokens.sizes());
  const at::Tensor further_grad = cross_entropy_weight_ > 0 ? block.logits.clone() : at::Tensor();
  if (further_grad.defined()) {
    student_.head().split_cross_entropy(context, further_grad,
                                        {.tokens = block.tokens, .weights = weights_times(cross_entropy_weight_)}, {},
                                        cross_entropies, with_gradient ? further_grad : at::Tensor());
    means_.add("ce_loss", cross_entropies, block.weights);
  }
  const double temperature = config_.kd_temperature, factor = config_.kd_alpha * temperature * temperature;
  const at::Tensor divergences =
      context.ops.divergence(config_.kd_loss, temperature, block.logits, block.teacher_logits,
                             with_gradient ? weights_times(factor) : at::Tensor(),
                             [&](const at::Tensor& own) { return context.of_tensor_ranks(own); });
  if (with_gradient && further_grad.defined()) block.logits.add_(further_grad);
  means_.add("kd_loss", divergences, block.weights);
  return factor * divergences + cross_entropy_weight_ * cross_entropies;
}

at::Tensor DistillationLoss::add_loss(const model::ForwardContext& context, const data::MicroBatch& batch,
                                      const at::Tensor& x, bool with_gradient) {
  const OwnTargets own(student_, context, batch);
  const at::Tensor states = teacher_.take(batch), weights = student_.upload(own.weights);
  // The divergence has temporaries of its logits' size, so it takes a part of a chunk at a time.
  const int64_t block_size = context.ops.traits.head_chunk(student_.spec().vocab_size) / 32;
  const auto of_chunk = [&](const Range& chunk, const at::Tensor& logits, bool wants_gradient) {
    const at::Tensor teacher_logits = teacher_.logits(states.narrow(0, chunk.first, chunk.count));
    at::Tensor losses = logits.new_empty({chunk.count});
    for (int64_t first = 0; first < chunk.count; first += block_size) {
      const auto rows = [&](const at::Tensor& all, int64_t offset = 0) {
        return all.narrow(0, offset + first, std::min(block_size, chunk.count - first));
      };
      rows(losses).copy_(losses_of(
          context, {rows(logits), rows(teacher_logits), rows(own.tokens, chunk.first), rows(weights, chunk.first)},
          wants_gradient));
    }
    return losses;
  };
  const model::HeadResult result = student_.head().with_loss(context, x, own.rows, of_chunk, with_gradient);
  means_.add("loss", result.losses, weights);
  return result.x_grad;
}

}  // namespace drover::train
