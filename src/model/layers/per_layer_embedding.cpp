#include "model/layers/per_layer_embedding.h"

#include <numbers>

#include "model/layers/gate.h"
#include "model/layers/lookup.h"

namespace drover::model {
namespace {

constexpr const char* per_layer_inputs = "per_layer_inputs";
constexpr double mean_of_two = 1 / std::numbers::sqrt2;  // It keeps their variance.

// Tensor-parallel ranks divide the vector, so each has a part of its gradient.
class PerLayerInput final : public Layer {
 public:
  PerLayerInput(const Scope& scope, const PerLayerEmbeddingSpec& spec, const params::Dimension& width)
      : gate_(scope, {{"per_layer_input_gate"}, {width}, scope.hidden()}),
        output_(scope, {{"per_layer_projection"}, {scope.hidden()}, width}),
        activation_(spec.activation),
        columns_(scope.local(width)) {
    columns_.first += (scope.unit() - scope.table().block_units().first) * spec.size;
  }

  at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const override {
    const at::Tensor gate = gate_.forward(context, x);
    const at::Tensor input = gate.new_empty(gate.sizes()).copy_(own(context.named->values));
    saved.push(gate);
    saved.push(input);
    return output_.forward(context, gated(context, input, gate, activation_));
  }

  at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                      SavedTensors& saved) const override {
    const at::Tensor input = saved.pop(), gate = saved.pop();
    const at::Tensor gradient = output_.backward(context, gated(context, input, gate, activation_), out_grad);
    context.ops.add(gated_backward(context, input, gate, activation_, gradient, gate), own(context.named->gradients));
    return gate_.backward(context, x, gate);
  }

 private:
  at::Tensor own(const std::map<std::string, at::Tensor>& named) const {
    return named.at(per_layer_inputs).narrow(1, columns_.first, columns_.count);
  }

  Linear gate_;
  Linear output_;
  kernels::Activation activation_;
  Range columns_;
};

}  // namespace

std::unique_ptr<Layer> PerLayerEmbeddingSpec::build(const Scope& scope) const {
  return std::make_unique<PerLayerInput>(scope, *this, params::Dimension::divided(size));
}

std::vector<NamedTensorSpec> PerLayerEmbeddingSpec::named_tensors() const {
  return {{.name = per_layer_inputs, .columns = blocks * size}};
}

PerLayerEmbedding::PerLayerEmbedding(const Scope& scope, const PerLayerEmbeddingSpec& spec,
                                     std::optional<int64_t> padding_token)
    : table_(scope.table()),
      rows_(scope.parameter({.name = "embed_tokens_per_layer.weight",
                             .shape = {spec.vocab_size, spec.blocks * spec.size},
                             .initialiser = scope.linears().initialiser,
                             .policy = params::Policy::matrix(),
                             .row_parts = {params::Dimension::divided(spec.vocab_size)}})),
      projection_(scope, {.names = {"per_layer_model_projection"},
                          .outputs = {params::Dimension::whole(spec.blocks * spec.size)},
                          .input = scope.hidden(),
                          .scale = static_cast<float>(1 / std::sqrt(scope.hidden_size()))}),
      norm_(scope, {.name = "per_layer_projection_norm", .epsilon = spec.norm_epsilon}, spec.size),
      table_scale_(std::sqrt(spec.size)),
      padding_token_(padding_token) {}

void PerLayerEmbedding::forward(const ForwardContext& context, const at::Tensor& embedded, SavedTensors& saved) const {
  const ops::Operations& ops = context.ops;
  const at::Tensor x = context.empty(embedded, embedded.size(1)).copy_(embedded),
                   projected = projection_.forward(context, x);
  saved.push(x);
  saved.push(projected);
  at::Tensor& all = context.named->values.at(per_layer_inputs);
  all = ops.embedding_forward(lookup_in(table_[rows_], context.ids), context.weights.weight(rows_));
  all = context.all_reduced(all).to(at::kFloat);
  ops.scale(all, table_scale_);
  ops.dropout_add(norm_.forward(context, projected), all, {}, all);
  ops.scale(all, mean_of_two);
}

void PerLayerEmbedding::backward(const ForwardContext& context, const at::Tensor& embedded_grad,
                                 SavedTensors& saved) const {
  const ops::Operations& ops = context.ops;
  const at::Tensor projected = saved.pop(), x = saved.pop(), &part = context.named->gradients.at(per_layer_inputs);
  ops.scale(part, mean_of_two);
  const at::Tensor projected_grad = projected.new_empty(projected.sizes());
  norm_.backward(context, projected, part, projected_grad, false);
  ops.add(context.all_reduced(projection_.backward(context, x, projected_grad)), embedded_grad);
  const at::Tensor rows_grad = context.weights.gradient(rows_);
  if (!rows_grad.defined()) return;
  const at::Tensor whole = context.all_reduced(part).to(at::kFloat);
  ops.scale(whole, table_scale_);
  ops.embedding_backward(lookup_in(table_[rows_], context.ids), padding_token_, whole, rows_grad);
}

}  // namespace drover::model
