// A block applies its sublayers to the residual stream. It saves each one's input, and recomputes the norm's output in
// the backward pass. Tensor-parallel ranks each have a part of every layer. They all have the residual stream, or
// with sequence parallelism each has some of its tokens, which they all-gather before a layer and reduce-scatter after
// it.
#include <ranges>

#include "model/unit.h"

namespace drover::model {
namespace {

struct Sublayer {
  // Checkpoints depend on the order of parameters: only the first sublayer declares its layer before its post-norm.
  Sublayer(const Scope& scope, const SublayerSpec& spec, bool is_first, float dropout_chance)
      : norm(Norm::on_residual(scope, spec.norm)),
        dropout(scope.full_name(spec.norm.name), dropout_chance),
        scale(spec.scale) {
    if (is_first) layer = spec.layer.build(scope);
    if (spec.post_norm) post_norm = Norm::on_residual(scope, *spec.post_norm);
    if (!is_first) layer = spec.layer.build(scope);
  }

  // The layer's input.
  at::Tensor input(const ForwardContext& context, const at::Tensor& x) const {
    return context.all_gathered_rows(norm.forward(context, x));
  }

  Norm norm;
  std::unique_ptr<Layer> layer;
  std::optional<Norm> post_norm;
  DropoutSite dropout;
  float scale;
};

at::Tensor add_residual(const ForwardContext& context, const at::Tensor& x, const at::Tensor& update,
                        const DropoutSite& site) {
  at::Tensor out = x.new_empty(x.sizes());
  context.ops.dropout_add(update, x, context.residual_dropout(site), out);
  return out;
}

// The gradient of that update, in the compute type. It is `gradient` itself if nothing changes.
at::Tensor update_gradient(const ForwardContext& context, const at::Tensor& gradient, const DropoutSite& site) {
  const ops::Dropout dropout = context.residual_dropout(site);
  if (dropout.probability == 0 && gradient.dtype() == context.weights.compute_options().dtype()) return gradient;
  at::Tensor out = context.empty(gradient, gradient.size(1));
  context.ops.dropout_add(gradient, {}, dropout, out);
  return out;
}

class Block : public Unit {
 public:
  Block(const Scope& scope, const BlockSpec& spec) {
    for (const SublayerSpec& sublayer : spec.sublayers) {
      sublayers_.emplace_back(scope, sublayer, sublayers_.empty(), spec.dropout);
      for (const NamedTensorSpec& tensor : sublayer.layer.named_tensors()) {
        if (tensor.kind == NamedTensorSpec::Kind::activation) inputs_.push_back(tensor.name);
      }
    }
  }

  std::vector<std::string> shared_inputs() const override { return inputs_; }

 protected:
  std::vector<Sublayer> sublayers_;

 private:
  std::vector<std::string> inputs_;
};

class SequentialBlock final : public Block {
 public:
  SequentialBlock(const Scope& scope, const BlockSpec& spec) : Block(scope, spec) {
    if (spec.output_scale_name.empty()) return;
    output_scale_ = scope.parameter(
        {.name = spec.output_scale_name, .shape = {1}, .initialiser = {.value = 1}, .policy = {.is_buffer = true}});
  }

  void forward(const ForwardContext& context, SavedTensors& saved) const override {
    at::Tensor& x = context.named->values.at(hidden_states);
    at::Tensor normalised = sublayers_.front().norm.forward(context, x);
    for (auto sublayer = sublayers_.begin(); sublayer != sublayers_.end(); ++sublayer) {
      normalised = context.all_gathered_rows(normalised);
      at::Tensor update = sublayer->layer->forward(context, std::exchange(normalised, {}), saved);
      update = context.reduced_to_own_rows(update);
      if (sublayer->post_norm) {
        saved.push(update);
        update = sublayer->post_norm->forward(context, update);
      }
      update = context.times(update, sublayer->scale);
      saved.push(x);
      if (const auto next = sublayer + 1; next == sublayers_.end()) {
        x = add_residual(context, x, update, sublayer->dropout);
      } else {
        const at::Tensor residual = std::exchange(x, x.new_empty(x.sizes()));
        normalised =
            next->norm.forward_of_sum(context, update, residual, context.residual_dropout(sublayer->dropout), x);
      }
    }
    if (output_scale_) context.ops.scale(x, context.weights.weight(*output_scale_));
  }

  void backward(const ForwardContext& context, SavedTensors& saved) const override {
    const at::Tensor& gradient = context.named->gradients.at(hidden_states);
    if (output_scale_) context.ops.scale(gradient, context.weights.weight(*output_scale_));
    for (auto sublayer = sublayers_.rbegin(); sublayer != sublayers_.rend(); ++sublayer) {
      const at::Tensor x = saved.pop();
      const at::Tensor normalised_grad = through_layer(context, *sublayer, x, gradient, saved);
      sublayer->norm.backward(context, x, context.reduced_to_own_rows(normalised_grad), gradient, true);
    }
  }

 private:
  static at::Tensor through_layer(const ForwardContext& context, const Sublayer& sublayer, const at::Tensor& x,
                                  const at::Tensor& gradient, SavedTensors& saved) {
    at::Tensor update_grad = context.times(update_gradient(context, gradient, sublayer.dropout), sublayer.scale);
    if (sublayer.post_norm) {
      const at::Tensor normalised_grad = update_grad;
      if (update_grad.is_same(gradient)) update_grad = context.empty(x, x.size(1));
      sublayer.post_norm->backward(context, saved.pop(), normalised_grad, update_grad, false);
    }
    update_grad = context.all_gathered_rows(update_grad);
    return sublayer.layer->backward(context, sublayer.input(context, x), update_grad, saved);
  }

  std::optional<params::ParameterId> output_scale_;
};

class ParallelBlock final : public Block {
 public:
  ParallelBlock(const Scope& scope, const BlockSpec& spec) : Block(scope, spec) {
    const bool are_apart = spec.drops_each_update && spec.dropout > 0;
    for (const Sublayer& sublayer : sublayers_) {
      if (sums_.empty() || are_apart)
        sums_.push_back({DropoutSite(scope.full_name("sum" + std::string(sums_.size(), '+')), spec.dropout)});
      sums_.back().sublayers.push_back(&sublayer);
    }
  }

  void forward(const ForwardContext& context, SavedTensors& saved) const override {
    at::Tensor& out = context.named->values.at(hidden_states);
    const at::Tensor x = out;
    for (const Sum& sum : sums_) {
      at::Tensor total;
      for (const Sublayer* sublayer : sum.sublayers) {
        const at::Tensor update = sublayer->layer->forward(context, sublayer->input(context, x), saved);
        if (total.defined()) {
          context.ops.add(update, total);
        } else {
          total = update;
        }
      }
      total = context.reduced_to_own_rows(total);
      out = add_residual(context, out, total, sum.dropout);
    }
    saved.push(x);
  }

  void backward(const ForwardContext& context, SavedTensors& saved) const override {
    const at::Tensor& gradient = context.named->gradients.at(hidden_states);
    const at::Tensor x = saved.pop();
    std::vector<std::pair<const Norm*, at::Tensor>> normalised_grads;
    for (const Sum& sum : std::views::reverse(sums_)) {
      // It may be `gradient`, which the norms add to. So all layers come first.
      const at::Tensor sum_grad = context.all_gathered_rows(update_gradient(context, gradient, sum.dropout));
      for (const Sublayer* sublayer : std::views::reverse(sum.sublayers)) {
        normalised_grads.emplace_back(&sublayer->norm,
                                      sublayer->layer->backward(context, sublayer->input(context, x), sum_grad, saved));
      }
    }
    for (const auto& [norm, normalised_grad] : normalised_grads)
      norm->backward(context, x, context.reduced_to_own_rows(normalised_grad), gradient, true);
  }

 private:
  // Updates that are added up before one dropout.
  struct Sum {
    DropoutSite dropout;
    std::vector<const Sublayer*> sublayers;
  };

  std::vector<Sum> sums_;
};

}  // namespace

std::unique_ptr<Unit> build_block(const Scope& scope, const BlockSpec& block) {
  if (block.is_parallel) return std::make_unique<ParallelBlock>(scope, block);
  return std::make_unique<SequentialBlock>(scope, block);
}

}  // namespace drover::model
