#include "model/head.h"

#include <numeric>
#include <utility>

#include "model/unit.h"

namespace drover::model {
namespace {

// Its rows start on cache lines, whatever the size of the vocabulary.
at::Tensor empty_logits(const at::Tensor& like, int64_t columns, at::ScalarType type) {
  constexpr int64_t line = 32;
  return like.new_empty({like.size(0), line * divide_rounding_up(columns, line)}, type).narrow(1, 0, columns);
}

// Room for the gradient of `logits` in the compute type, which in fp32 is they themselves.
at::Tensor room_for_gradient(const ForwardContext& context, const at::Tensor& logits) {
  const at::ScalarType type = context.weights.compute_options().dtype().toScalarType();
  return type == at::kFloat ? logits : empty_logits(logits, logits.size(1), type);
}

}  // namespace

Head::Head(const Scope& scope, const ModelSpec& model)
    : table_(scope.table()),
      norm_(scope, model.final_norm),
      weight_(vocab_matrix(scope, model, params::Role::head)),
      lora_(table_),
      token_rows_(TokenRows::of(table_, model.names.head)),
      vocab_size_(model.vocab_size),
      soft_cap_(model.logit_soft_cap),
      scale_(model.logit_scale) {
  if (model.head_bias) {
    bias_ = scope.parameter({.name = model.names.head + ".bias",
                             .shape = {model.vocab_size},
                             .role = params::Role::head_bias,
                             .row_parts = {params::Dimension::divided(model.vocab_size)}});
  }
  lora_.add(model.names.head, {0, table_[weight_].shape[0]});
}

at::Tensor Head::matrix(const ForwardContext& context) const {
  at::Tensor stored = context.weights.weight(weight_);
  if (!context.qat.is_on()) return stored;
  at::Tensor quantised = stored.new_empty(stored.sizes());
  context.qat.quantise_weight(context.ops, stored, quantised);
  return quantised;
}

at::Tensor Head::input(const ForwardContext& context, const at::Tensor& x) const {
  return context.qat.quantised_input(context.ops, norm_.forward(context, x));
}

at::Tensor Head::project(const ForwardContext& context, const at::Tensor& normalised, const at::Tensor& weight,
                         float temperature) const {
  at::Tensor out = empty_logits(normalised, weight.size(0), at::kFloat);
  const std::vector<ops::LowRank> terms = lora_.forward(Matmuls(context), normalised);
  const float scale = soft_cap_ > 0 ? scale_ : scale_ / temperature;
  const at::Tensor bias = bias_ ? context.weights.weight(*bias_).clone() : at::Tensor();
  if (bias_) context.ops.scale(bias, scale);
  context.ops.matmul(normalised, weight.t(), out, {.scale = scale, .bias = bias, .low_rank = terms});
  if (token_rows_) token_rows_->project(context, normalised, scale, out);
  if (soft_cap_ > 0) context.ops.soft_cap(out, soft_cap_, soft_cap_ / temperature);
  return out;
}

at::Tensor Head::all_gathered(const ForwardContext& context, const at::Tensor& logits, int64_t most) const {
  const comm::Group& group = context.ranks.tensor;
  if (group.size() == 1) return logits;
  comm::Group::Parts parts;
  std::vector<int64_t> sizes;
  for (int64_t rank = 0; rank < group.size(); ++rank) {
    sizes.push_back(std::min(most, even_split(vocab_size_, group.size(), rank).count));
    parts.push_back({rank == group.rank() ? logits.contiguous() : logits.new_empty({logits.size(0), sizes.back()})});
  }
  group.all_gather(parts).wait();
  at::Tensor all = logits.new_empty({logits.size(0), std::reduce(sizes.begin(), sizes.end())});
  for (size_t rank = 0; const at::Tensor& columns : all.split_with_sizes(sizes, 1))
    columns.copy_(parts[rank++].front());
  return all;
}

at::Tensor Head::entropy_factors(const ForwardContext& context, const at::Tensor& logits,
                                 const EntropyFactor& factor) const {
  const auto largest = [&](const at::Tensor& x) {
    return context.ops.top_k(x, std::min(factor.tokens, x.size(1))).values;
  };
  const at::Tensor own = largest(logits);
  return context.ops.entropy(
      context.ranks.tensor.size() == 1 ? own : largest(all_gathered(context, own, factor.tokens)), factor.power);
}

void Head::split_cross_entropy(const ForwardContext& context, const at::Tensor& logits, const Targets& targets,
                               const kernels::LossOptions& options, const at::Tensor& losses,
                               const at::Tensor& logits_grad) const {
  const comm::Group& group = context.ranks.tensor;
  if (group.size() == 1)
    return context.ops.cross_entropy(logits, targets.tokens, targets.weights, options, losses, logits_grad);
  const ops::Lookup lookup = lookup_in(table_[weight_], targets.tokens);
  const at::Tensor statistics = logits.new_empty({group.size(), 2, logits.size(0), 1}, at::kDouble);
  const at::Tensor largest =
      context.ops.split_cross_entropy_start(logits, lookup, vocab_size_, options, statistics[group.rank()]);
  comm::Group::Parts parts;
  for (const at::Tensor& part : statistics.unbind()) parts.push_back({part});
  group.all_gather(parts).wait();
  context.ops.split_cross_entropy_finish(logits, lookup, vocab_size_, options, largest, statistics, targets.weights,
                                         losses, logits_grad);
}

at::Tensor Head::score(const ForwardContext& context, const at::Tensor& logits, const Targets& targets,
                       const kernels::LossOptions& options, const at::Tensor& losses, bool with_gradient) const {
  const auto run = [&](const at::Tensor& gradient, float soft_cap) {
    split_cross_entropy(context, logits, targets, {options.label_smoothing, options.z_loss, soft_cap}, losses,
                        gradient);
    return gradient;
  };
  if (!with_gradient) return run({}, 0);
  const float limit = soft_cap_ / targets.temperature;
  if (limit == 0 || context.ranks.tensor.size() == 1) return run(room_for_gradient(context, logits), limit);
  {
    // The split loss has overwritten the logits by the time that it knows their gradient.
    const at::Tensor slope = context.ops.soft_cap_slope(logits, limit);
    context.ops.scale(run(logits, 0), slope);
  }
  return room_for_gradient(context, logits).copy_(logits);
}

at::Tensor Head::logits(const ForwardContext& context, const at::Tensor& x) const {
  return all_gathered(context, own_logits(context, input(context, x)), vocab_size_);
}

HeadResult Head::cross_entropy(const ForwardContext& context, const at::Tensor& x, const Targets& targets,
                               const kernels::LossOptions& options, bool with_gradient) const {
  const auto of_chunk = [&](const Range& own, const at::Tensor& logits, const at::Tensor& losses) {
    const auto chunk = [&](const at::Tensor& all) { return all.narrow(0, own.first, own.count); };
    const at::Tensor factor =
        targets.entropy_factor ? entropy_factors(context, logits, *targets.entropy_factor) : at::Tensor();
    at::Tensor weights = targets.weigh ? x.new_ones(losses.sizes()) : context.scaled(chunk(targets.weights));
    if (factor.defined()) weights = context.ops.multiply(weights, factor);
    const at::Tensor logits_grad = score(
        context, logits, {.tokens = chunk(targets.tokens), .weights = weights, .temperature = targets.temperature},
        options, losses, with_gradient);
    if (factor.defined()) context.ops.scale(losses, factor);
    return std::pair(logits_grad,
                     targets.weigh ? context.scaled(targets.weigh(own, losses)).unsqueeze(1) : at::Tensor());
  };
  return in_chunks(context, x, targets.rows, targets.temperature, of_chunk, with_gradient);
}

HeadResult Head::with_loss(const ForwardContext& context, const at::Tensor& x, const at::Tensor& rows,
                           const LogitLoss& loss, bool with_gradient) const {
  const auto of_chunk = [&](const Range& own, const at::Tensor& logits, const at::Tensor& losses) {
    const at::Tensor slope =
        with_gradient && soft_cap_ > 0 ? context.ops.soft_cap_slope(logits, soft_cap_) : at::Tensor();
    losses.copy_(loss(own, logits, with_gradient));
    if (slope.defined()) context.ops.scale(logits, slope);
    return std::pair(with_gradient ? room_for_gradient(context, logits).copy_(logits) : at::Tensor(), at::Tensor());
  };
  return in_chunks(context, x, rows, 1, of_chunk, with_gradient);
}

HeadResult Head::in_chunks(const ForwardContext& context, const at::Tensor& x, const at::Tensor& rows,
                           float temperature, const ChunkLoss& loss, bool with_gradient) const {
  const ops::Operations& ops = context.ops;
  const at::Tensor weight = matrix(context);
  const at::Tensor weight_grad = with_gradient ? context.weights.gradient(weight_) : at::Tensor();
  const at::Tensor bias_grad = with_gradient && bias_ ? context.weights.gradient(*bias_) : at::Tensor();
  const int64_t count = rows.size(0);
  HeadResult result{x.new_empty({count}), with_gradient ? x.new_zeros(x.sizes()) : at::Tensor()};

  ForwardContext of_chunk = context;
  const int64_t chunk_size = even_chunk_size(count, ops.traits.head_chunk(vocab_size_));
  for (int64_t first = 0; first < count; first += chunk_size) {
    const auto chunk = [&](const at::Tensor& all) { return all.slice(0, first, first + chunk_size); };
    const at::Tensor inputs = ops.gather_rows(x, chunk(rows));
    const at::Tensor normalised = input(context, inputs);
    if (!lora_.empty() && context.dropout_keys.defined())
      of_chunk.dropout_keys = ops.gather_rows(context.dropout_keys, chunk(rows));
    const at::Tensor logits = project(of_chunk, normalised, weight, temperature);
    at::Tensor logits_grad, late;
    std::tie(logits_grad, late) = loss({first, logits.size(0)}, logits, chunk(result.losses));
    if (!with_gradient) continue;

    const float scale = scale_ / temperature;
    // A target's weight is a factor of both matmuls, so it can be applied to their small sides.
    if ((!lora_.empty() || token_rows_ || bias_grad.defined()) && late.defined())
      ops.scale(logits_grad, std::exchange(late, at::Tensor()));
    if (bias_grad.defined()) {
      const at::Tensor sums = bias_grad.new_zeros(bias_grad.sizes());
      ops.add_column_sums(logits_grad, sums);
      ops.scale(sums, scale);
      ops.add(sums, bias_grad);
    }
    if (weight_grad.defined()) {
      if (late.defined()) ops.scale(normalised, late);
      ops.matmul(logits_grad.t(), normalised, weight_grad, {.accumulate = true, .scale = scale});
    }
    const at::Tensor inputs_grad =
        lora_.backward(Matmuls(of_chunk), normalised, logits_grad, scale, [&](std::span<const ops::LowRank> terms) {
          at::Tensor gradient = inputs.new_empty(inputs.sizes());
          ops.matmul(logits_grad, weight, gradient, {.scale = scale, .low_rank = terms});
          return gradient;
        });
    if (token_rows_) token_rows_->project_backward(context, normalised, scale, logits_grad, inputs_grad);
    if (late.defined()) ops.scale(inputs_grad, late);
    norm_.backward(context, inputs, context.all_reduced(inputs_grad), inputs_grad, false);
    ops.scatter_rows(inputs_grad, chunk(rows), result.x_grad);
  }
  return result;
}

}  // namespace drover::model
