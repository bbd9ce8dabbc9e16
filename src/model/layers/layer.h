// A layer is what a block applies between a norm and the residual sum: attention, an MLP, experts and the like.
//
// It comes in two halves. Its spec is plain data that a family fills in. The spec builds the Layer, which declares its
// parameters and computes.
#pragma once

#include <memory>

#include "model/layers/forward_context.h"
#include "model/layers/saved_tensors.h"
#include "model/layers/scope.h"

namespace drover::model {

class Layer {
 public:
  virtual ~Layer() = default;

  // Both map [tokens, hidden_size] to the same. Each tensor-parallel rank returns a partial sum, which the block
  // all-reduces. `x` need not be saved: the backward pass is given it again.
  virtual at::Tensor forward(const ForwardContext& context, const at::Tensor& x, SavedTensors& saved) const = 0;
  // Adds to the weights' gradients, and returns the gradient of `x`. It must not change `out_grad`.
  virtual at::Tensor backward(const ForwardContext& context, const at::Tensor& x, const at::Tensor& out_grad,
                              SavedTensors& saved) const = 0;
};

// A layer opts in to each of the first two, since they change which tokens it is given. A model has what all of its
// layers have.
struct Capabilities {
  bool shared_prefixes = false;   // It handles ForwardContext::prefixes, or treats each token alone.
  bool context_parallel = false;  // It handles a document whose tokens are on several ranks.
  int64_t cache_expires_at = 0;   // The position at which a sequence's cached state is out of date; 0 for never.

  static Capabilities token_wise() { return {.shared_prefixes = true, .context_parallel = true}; }

  void keep_common(const Capabilities& other) {
    shared_prefixes = shared_prefixes && other.shared_prefixes;
    context_parallel = context_parallel && other.context_parallel;
    cache_expires_at = std::max(cache_expires_at, other.cache_expires_at);
  }
};

// Holds any spec: a struct with `operator==` and `build(const Scope&)`. It may also have `capabilities()`, and
// `named_tensors()` for those that it uses beside the hidden states.
class LayerSpec {
 public:
  template <typename Spec>
    requires(!std::is_same_v<Spec, LayerSpec>)
  LayerSpec(Spec spec) : held_(std::make_shared<const Held<Spec>>(std::move(spec))) {}

  std::unique_ptr<Layer> build(const Scope& scope) const { return held_->build(scope); }
  Capabilities capabilities() const { return held_->capabilities(); }
  std::vector<NamedTensorSpec> named_tensors() const { return held_->named_tensors(); }
  bool operator==(const LayerSpec& other) const { return held_->equals(other); }

  // Null if it holds another kind.
  template <typename Spec>
  const Spec* as() const {
    const auto* held = dynamic_cast<const Held<Spec>*>(held_.get());
    return held != nullptr ? &held->spec : nullptr;
  }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual std::unique_ptr<Layer> build(const Scope& scope) const = 0;
    virtual Capabilities capabilities() const = 0;
    virtual std::vector<NamedTensorSpec> named_tensors() const = 0;
    virtual bool equals(const LayerSpec& other) const = 0;
  };

  template <typename Spec>
  struct Held final : Interface {
    explicit Held(Spec given) : spec(std::move(given)) {}

    std::unique_ptr<Layer> build(const Scope& scope) const override { return spec.build(scope); }
    Capabilities capabilities() const override {
      if constexpr (requires { spec.capabilities(); }) return spec.capabilities();
      return {};
    }
    std::vector<NamedTensorSpec> named_tensors() const override {
      if constexpr (requires { spec.named_tensors(); }) return spec.named_tensors();
      return {};
    }
    bool equals(const LayerSpec& other) const override {
      return other.as<Spec>() != nullptr && *other.as<Spec>() == spec;
    }

    Spec spec;
  };

  std::shared_ptr<const Interface> held_;
};

}  // namespace drover::model
