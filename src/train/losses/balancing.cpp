#include "train/losses/balancing.h"

#include <ATen/ops/cat.h>

#include "model/experts/settings.h"

namespace drover::train {

WithBalancing::WithBalancing(engine::LossFunction& main, const model::Decoder& decoder, int64_t tokens)
    : main_(main),
      decoder_(decoder),
      experts_(model::find_experts(decoder.spec())),
      expert_blocks_(static_cast<double>(model::count_expert_blocks(decoder.spec()))),
      tokens_(tokens),
      loss_(decoder.upload(std::vector{0.0})),
      block_choices_(loss_.new_zeros({std::ssize(decoder.spec().blocks), decoder.table().experts()})),
      dropped_(loss_.clone()) {}

// A sequence of T tokens in L blocks has the loss: experts x sum over them of (choices / LT) (probabilities / LT).
at::Tensor WithBalancing::add_loss(const model::ForwardContext& context, const data::MicroBatch& batch,
                                   const at::Tensor& x, bool with_gradient) {
  if (experts_ == nullptr) return main_.add_loss(context, batch, x, with_gradient);
  namespace sums = model::router_sums;
  const auto& values = context.named->values;
  const double scale =
      static_cast<double>(experts_->count) / (expert_blocks_ * expert_blocks_ * static_cast<double>(tokens_));
  std::vector<double> sequence_scales;
  sequence_scales.reserve(batch.sequence_ends.size());
  for (int32_t start = 0; const int32_t end : batch.sequence_ends)
    sequence_scales.push_back(scale / (end - std::exchange(start, end)));
  const at::Tensor choices = values.at(sums::choices).clone();
  context.ranks.context.all_reduce({choices}).wait();
  const at::Tensor gradient = decoder_.upload(sequence_scales).unsqueeze(1).mul(choices);
  context.named->gradients.at(sums::probabilities).copy_(context.scaled(gradient.mul(coefficient())));
  if (context.ranks.tensor.leads()) {
    loss_.add_(gradient.mul(values.at(sums::probabilities)).sum());
    block_choices_.add_(values.at(sums::block_choices));
    dropped_.add_(values.at(sums::dropped).sum());
  }
  return main_.add_loss(context, batch, x, with_gradient);
}

std::optional<RouterMetrics> WithBalancing::metrics() const {
  if (experts_ == nullptr) return std::nullopt;
  const at::Tensor own = at::cat({loss_, dropped_, block_choices_.flatten()}).to(at::kFloat);
  decoder_.ranks().world.all_reduce({own}).wait();
  const std::vector<double> sums = ops::download<double>(own);
  const auto in_block = static_cast<double>(tokens_ * experts_->per_token);
  const double in_all = in_block * expert_blocks_;
  RouterMetrics routers{
      .aux_loss = sums[0], .expert_load = std::vector<double>(experts_->count), .expert_dropped = sums[1] / in_all};
  for (int64_t index = 0; const double choices : std::span(sums).subspan(2)) {
    routers.expert_load[index++ % experts_->count] += choices / in_all;
    routers.expert_load_max = std::max(routers.expert_load_max, choices / in_block);
  }
  return routers;
}

}  // namespace drover::train
