#include "model/layers/recurrence.h"

#include "model/layers/decode_cache.h"
#include "model/layers/gate.h"

namespace drover::model {

Recurrence::Recurrence(const Scope& scope, const RecurrenceSpec& spec, Rule rule, const params::Dimension& keys,
                       const params::Dimension& values, const params::Dimension& heads)
    : spec_(spec),
      rule_(rule),
      key_heads_(scope.local(keys).count / spec.key_dim),
      conv_(scope.in_module("conv1d"),
            rule == Rule::delta ? std::vector{keys, keys, values} : std::vector{values, keys, keys}, spec.conv_kernel,
            spec.conv_bias) {
  using Start = params::Initialiser;
  const auto for_each_head = [&](const char* name, const Start& start, const params::Policy& policy = {}) {
    return scope.parameter({.name = name,
                            .shape = {spec.heads},
                            .initialiser = start,
                            .policy = policy,
                            .row_parts = std::vector(heads.is_split() ? 1 : 0, heads),
                            .has_partial_gradient = !heads.is_split()});
  };
  const bool is_delta = rule == Rule::delta;
  time_step_bias_ = for_each_head("dt_bias", is_delta ? Start{.value = 1} : Start{Start::Kind::time_step, 0.1F});
  a_log_ = for_each_head("A_log", {is_delta ? Start::Kind::log_of_uniform : Start::Kind::log_of_index, 16},
                         {.is_exported_in_fp32 = true});
  if (!is_delta) skip_ = for_each_head("D", {.value = 1});
}

// The delta rule scales each key to a length of 1, and each query to 1 / sqrt(key_dim). RMSNorm can do that.
std::optional<ops::Norm> Recurrence::l2_norm(const at::Tensor& like, size_t part) const {
  if (rule_ != Rule::delta || part == 2) return std::nullopt;
  const auto size = static_cast<float>(spec_.key_dim);
  return ops::Norm{1e-6F / size, false,
                   like.new_full({spec_.key_dim}, 1 / (part == 0 ? size : std::sqrt(size)), at::kFloat)};
}

Recurrence::Prepared Recurrence::prepare(const ForwardContext& context, const WholeDocuments& documents,
                                         const Inputs& inputs, bool keeps_stages) const {
  const ops::Operations& ops = context.ops;
  Prepared all{.scan = {.key_dim = spec_.key_dim,
                        .is_delta_rule = rule_ == Rule::delta,
                        .document_starts = context.document_starts}};
  for (size_t part = 0; const auto& [from, to] :
                        {std::pair(&inputs.q, &all.scan.q), {&inputs.k, &all.scan.k}, {&inputs.v, &all.scan.v}}) {
    Stages stages{documents.enter(*from)};
    *to = stages.entered;
    if (to->numel() > 0) {
      stages.convolved = conv_.forward(context, documents, conv_part(part), stages.entered);
      *to = stages.activated = activated(context, stages.convolved, spec_.activation);
      if (const std::optional<ops::Norm> norm = l2_norm(*to, part))
        ops.norm_forward(stages.activated, *norm, *to = to->new_empty(to->sizes()));
    }
    if (keeps_stages) all.parts[part] = stages;
    ++part;
  }
  const auto own = [&](params::ParameterId id) { return documents.own(context.weights.weight(id)); };
  all.time_steps = {documents.enter(inputs.time_step), own(time_step_bias_), own(a_log_), spec_.least_time_step,
                    spec_.most_time_step};
  const ops::TimeSteps steps = ops.time_steps(all.time_steps);
  all.scan.log_decay = steps.log_decay;
  all.scan.beta = steps.size;
  if (skip_) all.scan.skip = own(*skip_);
  if (rule_ != Rule::delta) return all;
  all.raw_beta = documents.enter(inputs.beta);
  all.scan.beta = steps.size.new_empty(steps.size.sizes());
  if (all.raw_beta.numel() > 0)
    ops.activation_forward(all.raw_beta, kernels::Activation::sigmoid, false, all.scan.beta);
  return all;
}

at::Tensor Recurrence::forward(const ForwardContext& context, const Inputs& inputs) const {
  const WholeDocuments documents(context, key_heads_);
  const ops::Scan scan = prepare(context, documents, inputs, false).scan;
  if (context.cache == nullptr)
    return documents.leave(scan.v.numel() > 0 ? context.ops.scan_forward(scan, {}) : scan.v, inputs.v.size(1));
  const at::Tensor states =
      context.cache->continues()
          ? context.cache->state(this)
          : scan.beta.new_zeros({std::ssize(context.document_starts) - 1, spec_.key_dim * scan.v.size(1)});
  at::Tensor out = context.ops.scan_forward(scan, states);
  context.cache->set_state(this, states);
  return out;
}

void Recurrence::backward(const ForwardContext& context, const Inputs& inputs, const at::Tensor& out_grad) const {
  const ops::Operations& ops = context.ops;
  const WholeDocuments documents(context, key_heads_);
  const auto own_gradient = [&](params::ParameterId id) { return documents.own(context.weights.gradient(id)); };
  Prepared all = prepare(context, documents, inputs, true);
  const bool is_idle = all.scan.v.numel() == 0;
  at::Tensor incoming = documents.leave_backward(out_grad);
  ops::ScanGradients gradients =
      is_idle ? ops::ScanGradients::empty_for(all.scan)
              : ops.scan_backward(all.scan, incoming, skip_ ? own_gradient(*skip_) : at::Tensor());
  incoming.reset();
  all.scan = {};

  const ops::TimeSteps steps_grad{rule_ == Rule::delta ? at::Tensor() : gradients.beta, gradients.log_decay};
  documents.enter_backward(
      ops.time_steps_backward(all.time_steps, steps_grad, own_gradient(time_step_bias_), own_gradient(a_log_)),
      inputs.time_step);
  if (rule_ == Rule::delta) {
    if (!is_idle)
      ops.activation_backward(all.raw_beta, kernels::Activation::sigmoid, false, gradients.beta, all.raw_beta);
    documents.enter_backward(all.raw_beta, inputs.beta);
  }
  for (size_t part = 0; const auto& [from, to] :
                        {std::pair(&gradients.q, &inputs.q), {&gradients.k, &inputs.k}, {&gradients.v, &inputs.v}}) {
    const Stages stages = std::exchange(all.parts[part], {});
    at::Tensor gradient = std::exchange(*from, {});
    if (!is_idle) {
      if (const std::optional<ops::Norm> norm = l2_norm(gradient, part))
        ops.norm_backward(stages.activated, *norm, gradient, gradient, false, {}, {});
      ops.activation_backward(stages.convolved, spec_.activation, false, gradient, stages.convolved);
      gradient = conv_.backward(context, documents, conv_part(part), stages.entered, stages.convolved);
    }
    documents.enter_backward(gradient, *to);
    ++part;
  }
}

}  // namespace drover::model
