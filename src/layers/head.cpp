#include "layers/head.h"

#include <utility>

#include "ops/qat_rounding.h"
#include "plan/pieces.h"

namespace drover {

Head::Head(const ModelDescription& model, const ParameterTable& table)
    : norm_(model, table, model.names.final_norm),
      weight_(table.at(model.names.head + ".weight")),
      adapter_(LoraAdapter::of(table, model.names.head)),
      vocabulary_(table[weight_]),
      cap_(model.logit_cap) {}

at::Tensor Head::matrix(const Pass& pass) const {
  at::Tensor stored = pass.store.weight(weight_);
  if (!pass.qat.is_on()) return stored;
  at::Tensor rounded = stored.new_empty(stored.sizes());
  ops::round_weight(pass.qat, stored, rounded);
  return rounded;
}

at::Tensor Head::input(const Pass& pass, const at::Tensor& x) const {
  return ops::rounded_input(pass.qat, norm_.forward(pass, x));
}

at::Tensor Head::factors(const Pass& pass, const at::Tensor& scores, const EntropyFactor& factor) const {
  const at::Tensor logarithms = vocabulary_.largest(pass, scores, factor.tokens).log_softmax(1);
  return logarithms.exp().mul_(logarithms).sum(1).neg_().pow_(factor.power);
}

at::Tensor Head::project(const Pass& pass, const at::Tensor& normalised, const at::Tensor& weight,
                         float temperature) const {
  at::Tensor out = normalised.new_empty({normalised.size(0), weight.size(0)}, at::kFloat);
  const float scale = cap_ > 0 ? 1 : 1 / temperature;
  pass.ops.product(normalised, weight.t(), out, {.scale = scale});
  if (adapter_) adapter_->forward(pass, normalised, out, scale);
  if (cap_ > 0) out.div_(cap_).tanh_().mul_(cap_ / temperature);
  return out;
}

at::Tensor Head::score(const Pass& pass, const at::Tensor& scores, const Targets& targets,
                       const kernels::LossOptions& options, const at::Tensor& losses, bool with_gradient) const {
  const auto run = [&](const at::Tensor& gradient) {
    vocabulary_.cross_entropy(pass, scores, targets.tokens, targets.weights, options, losses, gradient);
    return gradient;
  };
  if (!with_gradient) return run({});
  const at::TensorOptions compute = pass.store.compute_options();
  if (cap_ == 0) return run(compute.dtype() == at::kFloat ? scores : pass.empty(scores, scores.size(1)));
  {
    const at::Tensor slope = scores.div(cap_ / targets.temperature).square_().neg_().add_(1);
    run(scores).mul_(slope);
  }
  return scores.to(compute);
}

at::Tensor Head::logits(const Pass& pass, const at::Tensor& x) const {
  return vocabulary_.gathered(pass, project(pass, input(pass, x), matrix(pass), 1));
}

HeadResult Head::cross_entropy(const Pass& pass, const at::Tensor& x, const Targets& targets,
                               const kernels::LossOptions& options, bool with_gradient) const {
  const at::Tensor weight = matrix(pass);
  const at::Tensor weight_grad = with_gradient ? pass.store.gradient(weight_) : at::Tensor();
  const int64_t count = targets.rows.size(0);
  HeadResult result{x.new_empty({count}), with_gradient ? x.new_zeros(x.sizes()) : at::Tensor()};

  const int64_t chunk_size = head_chunk_tokens(count, vocabulary_.whole_size());
  for (int64_t first = 0; first < count; first += chunk_size) {
    const auto chunk = [&](const at::Tensor& all) { return all.slice(0, first, first + chunk_size); };
    const at::Tensor inputs = x.index_select(0, chunk(targets.rows));
    const at::Tensor normalised = input(pass, inputs);
    Pass of_chunk = pass;
    if (adapter_ && pass.dropout_keys.defined())
      of_chunk.dropout_keys = pass.dropout_keys.index_select(0, chunk(targets.rows));
    const at::Tensor scores = project(of_chunk, normalised, weight, targets.temperature);
    const at::Tensor losses = chunk(result.losses);
    const at::Tensor factor = targets.entropy_factor ? factors(pass, scores, *targets.entropy_factor) : at::Tensor();
    at::Tensor weights = targets.weigh ? x.new_ones(losses.sizes()) : pass.scaled(chunk(targets.weights));
    if (factor.defined()) weights = weights.mul(factor);
    const at::Tensor scores_grad =
        score(pass, scores, {.tokens = chunk(targets.tokens), .weights = weights, .temperature = targets.temperature},
              options, losses, with_gradient);
    if (factor.defined()) losses.mul_(factor);
    // A row's weight is a factor of both products, so it can be applied to their small sides.
    at::Tensor late =
        targets.weigh ? pass.scaled(targets.weigh({first, losses.size(0)}, losses)).unsqueeze(1) : at::Tensor();
    if (!with_gradient) continue;

    const float scale = 1 / targets.temperature;
    if (adapter_ && late.defined()) scores_grad.mul_(std::exchange(late, at::Tensor()));
    if (weight_grad.defined()) {
      if (late.defined()) normalised.mul_(late);
      pass.ops.product(scores_grad.t(), normalised, weight_grad, {.accumulate = true, .scale = scale});
    }
    const at::Tensor inputs_grad = inputs.new_empty(inputs.sizes());
    pass.ops.product(scores_grad, weight, inputs_grad, {.scale = scale});
    if (adapter_) adapter_->backward(of_chunk, normalised, scores_grad, inputs_grad, scale);
    if (late.defined()) inputs_grad.mul_(late);
    norm_.backward(pass, inputs, pass.summed(inputs_grad), inputs_grad, false);
    result.x_grad.index_copy_(0, chunk(targets.rows), inputs_grad);
  }
  return result;
}

}  // namespace drover
