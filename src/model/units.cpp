#include "model/units.h"

#include "layers/attention.h"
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
        dropout_(model.names.embedding, model.embedding_dropout) {}

  at::Tensor forward(const Pass& pass, const at::Tensor& /*x*/, Tape& /*tape*/) const override {
    at::Tensor out = pass.store.weight(tokens_).index_select(0, vocabulary_.rows_of(pass.ids)).to(at::kFloat);
    if (!vocabulary_.is_whole()) out = pass.summed(out.masked_fill_(vocabulary_.is_elsewhere(pass.ids), 0));
    if (positions_) out.add_(pass.store.weight(*positions_).index_select(0, pass.positions));
    drop(pass, out);
    return out;
  }

  void backward(const Pass& pass, const at::Tensor& gradient, Tape& /*tape*/) const override {
    drop(pass, gradient);
    if (positions_ && pass.store.gradient(*positions_).defined()) {
      pass.store.gradient(*positions_).index_add_(0, pass.positions, gradient);
    }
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
};

// x + dropout(layer(norm(x))). It keeps x, and makes the norm's output again in the backward pass.
// Tensor-parallel ranks each have a part of the layer, and all of the stream.
template <typename Layer>
class Branch {
 public:
  Branch(const ModelDescription& model, const ParameterTable& table, int64_t block, const std::string& norm)
      : norm_(model, table, model.names.in_block(block, norm)),
        layer_(model, table, block),
        dropout_(model.names.in_block(block, norm), model.residual_dropout) {}

  at::Tensor forward(const Pass& pass, const at::Tensor& x, Tape& tape) const {
    at::Tensor change = layer_.forward(pass, norm_.forward(pass, x), tape);
    change = pass.summed(change);
    tape.push(x);
    at::Tensor out = x.new_empty(x.sizes());
    pass.ops.dropout_add(change, x, pass.dropout(dropout_), out);
    return out;
  }

  void backward(const Pass& pass, const at::Tensor& gradient, Tape& tape) const {
    const at::Tensor x = tape.pop();
    const at::Tensor normalised_grad =
        layer_.backward(pass, norm_.forward(pass, x), pass.dropped(gradient, dropout_), tape);
    norm_.backward(pass, x, pass.summed(normalised_grad), gradient, true);
  }

 private:
  Norm norm_;
  Layer layer_;
  DropoutSite dropout_;
};

class Block final : public Unit {
 public:
  Block(const ModelDescription& model, const ParameterTable& table, int64_t block)
      : attention_(model, table, block, model.names.attention_norm), mlp_(model, table, block, model.names.mlp_norm) {}

  at::Tensor forward(const Pass& pass, const at::Tensor& x, Tape& tape) const override {
    return mlp_.forward(pass, attention_.forward(pass, x, tape), tape);
  }

  void backward(const Pass& pass, const at::Tensor& gradient, Tape& tape) const override {
    mlp_.backward(pass, gradient, tape);
    attention_.backward(pass, gradient, tape);
  }

 private:
  Branch<Attention> attention_;
  Branch<Mlp> mlp_;
};

}  // namespace

std::unique_ptr<Unit> make_embedding(const ModelDescription& model, const ParameterTable& table) {
  return std::make_unique<Embedding>(model, table);
}

std::unique_ptr<Unit> make_block(const ModelDescription& model, const ParameterTable& table, int64_t block) {
  return std::make_unique<Block>(model, table, block);
}

}  // namespace drover
