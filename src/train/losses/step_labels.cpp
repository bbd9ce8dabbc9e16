#include "train/losses/step_labels.h"

namespace drover::train {

at::Tensor StepLabelLoss::add_loss(const model::ForwardContext& context, const data::MicroBatch& batch,
                                   const at::Tensor& x, bool with_gradient) {
  const OwnTargets own(decoder_, context, batch);
  const at::Tensor labels = own.tokens.unsqueeze(1);
  const at::Tensor logarithms = decoder_.scalar_head().forward(context, x, own.rows).log_softmax(1);
  means_.add("loss", logarithms.gather(1, labels).neg().squeeze(1));
  means_.add("accuracy", logarithms.argmax(1).eq(own.tokens).to(at::kFloat));
  if (!with_gradient) return {};
  const at::Tensor truth = logarithms.new_zeros(logarithms.sizes()).scatter_(1, labels, 1);
  return decoder_.scalar_head().backward(context, x, own.rows, logarithms.exp().sub_(truth).div_(steps_));
}

}  // namespace drover::train
