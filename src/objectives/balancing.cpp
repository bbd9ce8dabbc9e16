#include "objectives/balancing.h"

#include <ATen/ops/cat.h>

#include "layers/routing.h"

namespace drover {

WithBalancing::WithBalancing(Objective& main, const ModelDescription& model, const Decoder& decoder, int64_t tokens)
    : main_(main),
      model_(model),
      decoder_(decoder),
      tokens_(tokens),
      loss_(decoder.upload(std::vector{0.0})),
      block_picks_(loss_.new_zeros({std::ssize(model.blocks), model.experts.count})),
      dropped_picks_(loss_.clone()) {}

// A row of T tokens in L blocks has the loss: experts x sum over them of (picks / LT) (probabilities / LT).
at::Tensor WithBalancing::add_loss(const Pass& pass, const MicroBatch& batch, const at::Tensor& x, bool with_gradient) {
  if (const Routing* routing = pass.routing.get()) {
    const auto blocks = static_cast<double>(model_.blocks_with_experts());
    const double scale = static_cast<double>(model_.experts.count) / (blocks * blocks * static_cast<double>(tokens_));
    std::vector<double> row_scales;
    row_scales.reserve(batch.row_ends.size());
    for (int32_t start = 0; const int32_t end : batch.row_ends)
      row_scales.push_back(scale / (end - std::exchange(start, end)));
    const at::Tensor picks = routing->row_picks().clone();
    pass.ranks.context.all_reduce({picks}).wait();
    const at::Tensor gradient = decoder_.upload(row_scales).unsqueeze(1).mul(picks);
    routing->probabilities_grad.copy_(pass.scaled(gradient.mul(model_.experts.balancing)));
    if (pass.ranks.tensor.leads()) {
      loss_.add_(gradient.mul(routing->row_probabilities()).sum());
      block_picks_.add_(routing->block_picks());
      dropped_picks_.add_(routing->dropped_picks().sum());
    }
  }
  return main_.add_loss(pass, batch, x, with_gradient);
}

std::optional<RouterMetrics> WithBalancing::metrics(const Group& world) const {
  const ExpertsDescription& experts = model_.experts;
  if (experts.count == 0) return std::nullopt;
  const at::Tensor own = at::cat({loss_, dropped_picks_, block_picks_.flatten()}).to(at::kFloat);
  world.all_reduce({own}).wait();
  const std::vector<double> sums = download<double>(own);
  const auto in_block = static_cast<double>(tokens_ * experts.per_token);
  const double in_all = in_block * static_cast<double>(model_.blocks_with_experts());
  RouterMetrics routers{
      .aux_loss = sums[0], .expert_load = std::vector<double>(experts.count), .expert_dropped = sums[1] / in_all};
  for (int64_t index = 0; const double picks : std::span(sums).subspan(2)) {
    routers.expert_load[index++ % experts.count] += picks / in_all;
    routers.expert_load_max = std::max(routers.expert_load_max, picks / in_block);
  }
  return routers;
}

}  // namespace drover
