// The text model's first unit: token and position embeddings, with the adapters of the former. Images' features take
// the place of their tokens' embeddings.
#include <utility>

#include "model/image_inputs.h"
#include "model/layers/per_layer_embedding.h"
#include "model/layers/token_rows.h"
#include "model/unit.h"

namespace drover::model {
namespace {

// A is looked up like the embedding, and there is no dropout, as in PEFT.
class EmbeddingAdapter {
 public:
  EmbeddingAdapter(const params::ParameterTable& table, const std::string& module)
      : a_(table.at(params::lora_embedding_a_name(module))),
        b_(table.at(params::lora_embedding_b_name(module))),
        scale_(table[a_].lora_scale) {}

  // Adds to the fp32 `out`.
  void forward(const ForwardContext& context, const ops::Lookup& lookup, const at::Tensor& out) const {
    context.ops.matmul(context.ops.embedding_forward(lookup, context.weights.weight(a_)),
                       context.weights.weight(b_).t(), out, {.accumulate = true, .scale = scale_});
  }

  void backward(const ForwardContext& context, const ops::Lookup& lookup, std::optional<int64_t> padding_token,
                const at::Tensor& out_grad) const {
    const params::Weights& weights = context.weights;
    const at::Tensor gradient = out_grad.to(weights.compute_options());
    const at::Tensor low_rank = context.ops.embedding_forward(lookup, weights.weight(a_));
    context.ops.matmul(gradient.t(), low_rank, weights.gradient(b_), {.accumulate = true, .scale = scale_});
    const at::Tensor low_rank_grad = out_grad.new_empty(low_rank.sizes());
    context.ops.matmul(gradient, weights.weight(b_), low_rank_grad, {.scale = scale_});
    context.ops.embedding_backward(lookup, padding_token, low_rank_grad, weights.gradient(a_));
  }

 private:
  params::ParameterId a_;
  params::ParameterId b_;
  float scale_;
};

class Embedding final : public Unit {
 public:
  Embedding(const Scope& scope, const ModelSpec& model)
      : table_(scope.table()),
        tokens_(vocab_matrix(scope, model, params::Role::token_embedding)),
        padding_token_(model.padding_token),
        dropout_(model.names.embedding, model.embedding_dropout),
        scale_(model.embedding_scale),
        noise_site_("neftune", 0),
        noise_(model.embedding_noise / (model.scales_in_embedding ? scale_ : 1)) {
    if (model.has_learned_positions()) {
      positions_ = scope.parameter({model.names.position_embedding + ".weight",
                                    {model.max_positions, model.hidden_size},
                                    params::Role::position_embedding,
                                    model.linears.initialiser,
                                    params::Policy::matrix()});
    }
    if (model.embedding_norm) norm_.emplace(scope, *model.embedding_norm);
    if (table_.find(params::lora_embedding_a_name(model.names.embedding)))
      adapter_.emplace(table_, model.names.embedding);
    token_rows_ = TokenRows::of(table_, model.names.embedding);
    if (const auto per_layer = model.layers<PerLayerEmbeddingSpec>(); !per_layer.empty())
      per_layer_.emplace(scope.in_module(model.names.text_model()), *per_layer.front(), model.padding_token);
  }

  void forward(const ForwardContext& context, SavedTensors& saved) const override {
    const ops::Operations& ops = context.ops;
    const ops::Lookup lookup = lookup_in(table_[tokens_], context.ids);
    at::Tensor out = ops.embedding_forward(lookup, context.weights.weight(tokens_)).to(at::kFloat);
    if (adapter_) adapter_->forward(context, lookup, out);
    if (token_rows_) token_rows_->look_up(context, out);
    out = context.all_reduced(out).to(at::kFloat);
    if (noise_ > 0 && context.dropout_keys.defined())
      ops.add_noise(context.dropout(noise_site_), noise_, context.document_starts, context.tokens, out);
    if (positions_)
      ops.add(ops.embedding_forward({context.positions}, context.weights.weight(*positions_)).to(at::kFloat), out);
    if (scale_ != 1) ops.scale(out, scale_);
    if (norm_) {
      const at::Tensor raw = std::exchange(out, out.new_empty(out.sizes()));
      norm_->forward(context, raw, out);
      saved.push(raw);
    }
    drop(context, out);
    if (context.images) {
      ops.scale(out, context.images->is_text);
      ops.add(features_of_tokens(context, 0, out.size(1)), out);
    }
    if (per_layer_) per_layer_->forward(context, out, saved);
    context.named->values[hidden_states] = context.own_rows(out);
  }

  void backward(const ForwardContext& context, SavedTensors& saved) const override {
    const ops::Operations& ops = context.ops;
    const at::Tensor gradient = context.all_gathered_rows(context.named->gradients.at(hidden_states));
    const ops::Lookup lookup = lookup_in(table_[tokens_], context.ids);
    if (per_layer_) per_layer_->backward(context, gradient, saved);
    if (context.images) {
      add_features_gradient(context, 0, gradient);
      ops.scale(gradient, context.images->is_text);
    }
    drop(context, gradient);
    if (norm_) norm_->backward(context, saved.pop(), gradient, gradient, false);
    if (scale_ != 1) ops.scale(gradient, scale_);
    if (positions_) ops.embedding_backward({context.positions}, {}, gradient, context.weights.gradient(*positions_));
    if (token_rows_) token_rows_->look_up_backward(context, padding_token_, gradient);
    if (adapter_) adapter_->backward(context, lookup, padding_token_, gradient);
    ops.embedding_backward(lookup, padding_token_, gradient, context.weights.gradient(tokens_));
  }

 private:
  void drop(const ForwardContext& context, const at::Tensor& x) const {
    if (const ops::Dropout dropout = context.dropout(dropout_); dropout.probability > 0)
      context.ops.dropout_add(x, {}, dropout, x);
  }

  const params::ParameterTable& table_;
  params::ParameterId tokens_;
  std::optional<params::ParameterId> positions_;
  std::optional<int64_t> padding_token_;
  DropoutSite dropout_;
  float scale_;
  DropoutSite noise_site_;
  double noise_;
  std::optional<TokenRows> token_rows_;
  std::optional<Norm> norm_;
  std::optional<EmbeddingAdapter> adapter_;
  std::optional<PerLayerEmbedding> per_layer_;
};

}  // namespace

std::unique_ptr<Unit> build_embedding(const Scope& scope, const ModelSpec& model) {
  return std::make_unique<Embedding>(scope, model);
}

// A tied head finds the embedding under its second name.
params::ParameterId vocab_matrix(const Scope& scope, const ModelSpec& model, params::Role role) {
  const std::string head = model.names.head + ".weight";
  const bool is_head = role == params::Role::head;
  return scope.parameter({.name = is_head ? head : model.names.embedding + ".weight",
                          .shape = {model.vocab_size, model.hidden_size},
                          .role = role,
                          .initialiser = model.linears.initialiser,
                          .policy = params::Policy::matrix(),
                          .row_parts = {params::Dimension::divided(model.vocab_size)},
                          .tied_name = model.tied_head && !is_head ? head : ""});
}

}  // namespace drover::model
