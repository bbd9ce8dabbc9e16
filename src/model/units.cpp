#include "model/units.h"

#include <utility>

#include "layers/attention.h"
#include "layers/embedding_adapter.h"
#include "layers/experts.h"
#include "layers/mlp.h"
#include "layers/split_vocabulary.h"

namespace drover {
namespace {

class Embedding final : public Unit {
 public:
  Embedding(const ModelDescription& model, const ParameterTable& table)
      : tokens_(table.at(model.names.embedding + ".weight")),
        vocabulary_(table[tokens_]),
        positions_(table.find(model.names.position_embedding + ".weight")),
        padding_token_(model.padding_token),
        dropout_(model.names.embedding, model.embedding_dropout),
        scale_(model.embedding_scale) {
    if (model.embedding_norm) norm_.emplace(model, table, "");
    if (table.find(lora_embedding_a_name(model.names.embedding)))
      adapter_.emplace(table, model.names.embedding, padding_token_);
  }

  at::Tensor forward(const Pass& pass, const at::Tensor& /*x*/, Tape& tape) const override {
    at::Tensor out = pass.store.weight(tokens_).index_select(0, vocabulary_.rows_of(pass.ids)).to(at::kFloat);
    if (adapter_) adapter_->forward(pass, out);
    if (!vocabulary_.is_whole()) out = pass.summed(out.masked_fill_(vocabulary_.is_elsewhere(pass.ids), 0));
    if (positions_) out.add_(pass.store.weight(*positions_).index_select(0, pass.positions));
    if (scale_ != 1) out.mul_(scale_);
    if (norm_) {
      const at::Tensor raw = std::exchange(out, out.new_empty(out.sizes()));
      norm_->forward(pass, raw, out);
      tape.push(raw);
    }
    drop(pass, out);
    return out;
  }

  void backward(const Pass& pass, const at::Tensor& gradient, Tape& tape) const override {
    drop(pass, gradient);
    if (norm_) norm_->backward(pass, tape.pop(), gradient, gradient, false);
    if (scale_ != 1) gradient.mul_(scale_);
    if (positions_ && pass.store.gradient(*positions_).defined()) {
      pass.store.gradient(*positions_).index_add_(0, pass.positions, gradient);
    }
    if (adapter_) adapter_->backward(pass, gradient);
    if (!pass.store.gradient(tokens_).defined()) return;
    if (padding_token_) gradient.masked_fill_(pass.ids.eq(*padding_token_).unsqueeze(1), 0);
    if (!vocabulary_.is_whole()) gradient.masked_fill_(vocabulary_.is_elsewhere(pass.ids), 0);
    pass.store.gradient(tokens_).index_add_(0, vocabulary_.rows_of(pass.ids), gradient);
  }

 private:
  void drop(const Pass& pass, const at::Tensor& x) const {
    if (const ops::Dropout dropout = pass.dropout(dropout_); dropout.probability > 0) {
      pass.ops.dropout_add(x, {}, dropout, x);
    }
  }

  ParameterId tokens_;
  VocabularyPart vocabulary_;
  std::optional<ParameterId> positions_;
  std::optional<int64_t> padding_token_;
  DropoutSite dropout_;
  float scale_;
  std::optional<Norm> norm_;
  std::optional<EmbeddingAdapter> adapter_;
};

at::Tensor add_to_stream(const Pass& pass, const at::Tensor& x, const at::Tensor& change, const DropoutSite& site) {
  at::Tensor out = x.new_empty(x.sizes());
  pass.ops.dropout_add(change, x, pass.dropout(site), out);
  return out;
}

// x + dropout(layer(norm(x))), perhaps with a second norm on the layer's result. It keeps x, and makes the norm's
// output again in the backward pass. Tensor-parallel ranks each have a part of the layer, and all of the stream.
template <typename Layer>
class Branch {
 public:
  Branch(const ModelDescription& model, const ParameterTable& table, int64_t block, const std::string& norm,
         const std::string& output_norm)
      : norm_(model, table, model.names.in_block(block, norm)),
        layer_(model, table, block),
        dropout_(model.names.in_block(block, norm), model.residual_dropout) {
    if (!output_norm.empty()) output_norm_.emplace(model, table, model.names.in_block(block, output_norm));
  }

  at::Tensor forward(const Pass& pass, const at::Tensor& x, Tape& tape) const {
    at::Tensor change = layer_.forward(pass, norm_.forward(pass, x), tape);
    change = pass.summed(change);
    if (output_norm_) {
      tape.push(change);
      change = output_norm_->forward(pass, change);
    }
    tape.push(x);
    return add_to_stream(pass, x, change, dropout_);
  }

  void backward(const Pass& pass, const at::Tensor& gradient, Tape& tape) const {
    const at::Tensor x = tape.pop();
    const at::Tensor normalised_grad = through_layer(pass, x, gradient, tape);
    norm_.backward(pass, x, pass.summed(normalised_grad), gradient, true);
  }

 private:
  at::Tensor through_layer(const Pass& pass, const at::Tensor& x, const at::Tensor& gradient, Tape& tape) const {
    at::Tensor change_grad = pass.dropped(gradient, dropout_);
    if (output_norm_) {
      const at::Tensor normalised_grad = change_grad;
      if (change_grad.is_same(gradient)) change_grad = pass.empty(x, x.size(1));
      output_norm_->backward(pass, tape.pop(), normalised_grad, change_grad, false);
    }
    return layer_.backward(pass, norm_.forward(pass, x), change_grad, tape);
  }

  Norm norm_;
  Layer layer_;
  std::optional<Norm> output_norm_;
  DropoutSite dropout_;
};

template <typename FeedForward>
class Block final : public Unit {
 public:
  Block(const ModelDescription& model, const ParameterTable& table, int64_t block)
      : attention_(model, table, block, model.names.attention_norm, model.names.attention_output_norm),
        mlp_(model, table, block, model.names.mlp_norm, model.names.mlp_output_norm) {}

  at::Tensor forward(const Pass& pass, const at::Tensor& x, Tape& tape) const override {
    return mlp_.forward(pass, attention_.forward(pass, x, tape), tape);
  }

  void backward(const Pass& pass, const at::Tensor& gradient, Tape& tape) const override {
    mlp_.backward(pass, gradient, tape);
    attention_.backward(pass, gradient, tape);
  }

 private:
  Branch<Attention> attention_;
  Branch<FeedForward> mlp_;
};

// x + dropout(attention(norm(x)) + mlp(norm(x))). The two norms may be one, which then gets both gradients.
class ParallelBlock final : public Unit {
 public:
  ParallelBlock(const ModelDescription& model, const ParameterTable& table, int64_t block)
      : attention_norm_(model, table, model.names.in_block(block, model.names.attention_norm)),
        mlp_norm_(model, table, model.names.in_block(block, model.names.mlp_norm)),
        attention_(model, table, block),
        mlp_(model, table, block),
        dropout_(model.names.in_block(block, "sum"), model.residual_dropout) {}

  at::Tensor forward(const Pass& pass, const at::Tensor& x, Tape& tape) const override {
    at::Tensor change = attention_.forward(pass, attention_norm_.forward(pass, x), tape);
    change.add_(mlp_.forward(pass, mlp_norm_.forward(pass, x), tape));
    change = pass.summed(change);
    tape.push(x);
    return add_to_stream(pass, x, change, dropout_);
  }

  void backward(const Pass& pass, const at::Tensor& gradient, Tape& tape) const override {
    const at::Tensor x = tape.pop();
    const at::Tensor change_grad = pass.dropped(gradient, dropout_);  // May be `gradient`, which the norms add to.
    const at::Tensor mlp_grad = mlp_.backward(pass, mlp_norm_.forward(pass, x), change_grad, tape);
    const at::Tensor attention_grad = attention_.backward(pass, attention_norm_.forward(pass, x), change_grad, tape);
    mlp_norm_.backward(pass, x, pass.summed(mlp_grad), gradient, true);
    attention_norm_.backward(pass, x, pass.summed(attention_grad), gradient, true);
  }

 private:
  Norm attention_norm_;
  Norm mlp_norm_;
  Attention attention_;
  Mlp mlp_;
  DropoutSite dropout_;
};

}  // namespace

std::unique_ptr<Unit> make_embedding(const ModelDescription& model, const ParameterTable& table) {
  return std::make_unique<Embedding>(model, table);
}

std::unique_ptr<Unit> make_block(const ModelDescription& model, const ParameterTable& table, int64_t block) {
  if (model.parallel_blocks) return std::make_unique<ParallelBlock>(model, table, block);
  if (model.blocks[block].has_experts) return std::make_unique<Block<Experts>>(model, table, block);
  return std::make_unique<Block<Mlp>>(model, table, block);
}

}  // namespace drover
