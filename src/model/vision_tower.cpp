#include "model/vision_tower.h"

#include <ranges>

#include "model/image_inputs.h"

namespace drover::model {
namespace {

// Layers in sequence. It saves each one's input.
class LayerChain {
 public:
  LayerChain(const Scope& scope, const std::vector<LayerSpec>& layers) {
    for (const LayerSpec& layer : layers) layers_.push_back(layer.build(scope));
  }

  at::Tensor forward(const ForwardContext& context, at::Tensor x, SavedTensors& saved) const {
    for (const std::unique_ptr<Layer>& layer : layers_) {
      saved.push(x);
      x = layer->forward(context, x, saved);
    }
    return x.to(at::kFloat);
  }

  // Every tensor-parallel rank has the whole `gradient`, and takes an equal share of it.
  at::Tensor share_of_backward(const ForwardContext& context, at::Tensor gradient, SavedTensors& saved) const {
    gradient = context.times(gradient, 1 / static_cast<double>(context.ranks.tensor.size()));
    for (const std::unique_ptr<Layer>& layer : std::views::reverse(layers_))
      gradient = layer->backward(context, saved.pop(), gradient, saved);
    return gradient;
  }

 private:
  std::vector<std::unique_ptr<Layer>> layers_;
};

// Runs each of the micro-batch's passes. The hidden states hold the patches of all. Only a tower without a backward
// pass has more than one.
class TowerUnit : public Unit {
 public:
  void forward(const ForwardContext& context, SavedTensors& saved) const override {
    if (!context.images) return;
    const std::vector<TowerPass>& passes = context.images->passes;
    if (passes.size() == 1)
      return forward_pass(passes.front().context_within(context), passes.front(), *context.images, saved);
    const at::Tensor all = context.named->values.at(hidden_states);
    for (const TowerPass& pass : passes) {
      const at::Tensor own = context.named->values[hidden_states] =
          all.narrow(0, pass.patches.first, pass.patches.count);
      SavedTensors discarded;
      forward_pass(pass.context_within(context), pass, *context.images, discarded);
      own.copy_(context.named->values.at(hidden_states));
    }
    context.named->values[hidden_states] = all;
  }

  void backward(const ForwardContext& context, SavedTensors& saved) const final {
    if (!context.images || context.images->passes.empty()) return;
    const TowerPass& pass = context.images->passes.front();
    backward_pass(pass.context_within(context), pass, saved);
  }

 private:
  virtual void forward_pass(const ForwardContext& context, const TowerPass& pass, const ImageInputs& inputs,
                            SavedTensors& saved) const = 0;
  virtual void backward_pass(const ForwardContext& context, const TowerPass& pass, SavedTensors& saved) const = 0;
};

class PatchEmbedding final : public TowerUnit {
 public:
  PatchEmbedding(const Scope& scope, const VisionSpec& vision, const TowerUnitSpec& spec)
      : layers_(scope, spec.layers), vision_(vision) {}

  // One pass makes its own hidden states.
  void forward(const ForwardContext& context, SavedTensors& saved) const override {
    const int64_t patches = context.images && context.images->passes.size() > 1 ? context.images->patches : 0;
    context.named->values[hidden_states] = context.ids.new_empty({patches, vision_.hidden_size}, at::kFloat);
    TowerUnit::forward(context, saved);
  }

 private:
  // fp32 [patches, y x RGB], normalised.
  at::Tensor pixels(const ForwardContext& context, const TowerPass& pass, data::ImageLoader* loader) const {
    const int64_t width = vision_.values_in_patch();
    at::Tensor all = pass.feature_rows.new_empty({pass.patches.count, width}, at::kFloat);
    for (int64_t first = 0; const TowerPass::Member& member : pass.members) {
      const int64_t count = member.image->patches();
      all.narrow(0, first, count)
          .copy_(context.upload(count * width, [&] { return loader->take(*member.image); }).view({count, width}));
      first += count;
    }
    const auto for_each_pixel = [&](auto member) {
      return context.upload(width, [&] {
        std::vector<float> values(width);
        for (int64_t index = 0; index < width; ++index)
          values[index] = (loader->processor().*member)[index % data::Bitmap::channels];
        return values;
      });
    };
    context.ops.scale(all, for_each_pixel(&data::ImageProcessor::scale));
    context.ops.add(for_each_pixel(&data::ImageProcessor::shift), all);
    return all;
  }

  void forward_pass(const ForwardContext& context, const TowerPass& pass, const ImageInputs& inputs,
                    SavedTensors& saved) const override {
    context.named->values[hidden_states] = layers_.forward(context, pixels(context, pass, inputs.feed.loader), saved);
  }

  void backward_pass(const ForwardContext& context, const TowerPass& /*pass*/, SavedTensors& saved) const override {
    layers_.share_of_backward(context, context.named->gradients.at(hidden_states), saved);
  }

  LayerChain layers_;
  const VisionSpec& vision_;
};

class TowerBlock final : public TowerUnit {
 public:
  TowerBlock(const Scope& scope, const BlockSpec& spec) : block_(build_block(scope, spec)) {}

 private:
  void forward_pass(const ForwardContext& context, const TowerPass& /*pass*/, const ImageInputs& /*inputs*/,
                    SavedTensors& saved) const override {
    block_->forward(context, saved);
  }

  void backward_pass(const ForwardContext& context, const TowerPass& /*pass*/, SavedTensors& saved) const override {
    block_->backward(context, saved);
  }

  std::unique_ptr<Unit> block_;
};

class Projector final : public TowerUnit {
 public:
  Projector(const Scope& scope, const TowerUnitSpec& spec, int64_t text_hidden_size)
      : layers_(scope, spec.layers), columns_{spec.slot * text_hidden_size, text_hidden_size} {}

  void forward(const ForwardContext& context, SavedTensors& saved) const override {
    TowerUnit::forward(context, saved);
    if (!is_last() || context.is_recompute) return;
    context.named->values[hidden_states] = context.ids.new_empty({0, 0}, at::kFloat);
    if (context.images && context.images->feed.features != nullptr && context.ranks.tensor.leads())
      keep_features(context);
  }

 private:
  bool is_last() const { return columns_.first == 0; }
  at::Tensor own(const std::map<std::string, at::Tensor>& named) const {
    return named.at(image_features).narrow(1, columns_.first, columns_.count);
  }

  // They are a matmul's results, so the compute type holds them exactly.
  static void keep_features(const ForwardContext& context) {
    data::FeatureCache& cache = *context.images->feed.features;
    for (const TowerPass& pass : context.images->passes) {
      for (const TowerPass::Member& member : pass.members) {
        if (!cache.wants(member.image->key)) continue;
        const at::Tensor features = context.named->values.at(image_features)
                                        .narrow(0, member.feature_rows.first, member.feature_rows.count)
                                        .to(context.weights.compute_options().device(at::kCPU));
        cache.write(member.image->key, {static_cast<const char*>(features.const_data_ptr()), features.nbytes()});
      }
    }
  }

  void forward_pass(const ForwardContext& context, const TowerPass& pass, const ImageInputs& /*inputs*/,
                    SavedTensors& saved) const override {
    const at::Tensor features = layers_.forward(context, context.named->values.at(hidden_states), saved);
    if (!context.is_recompute) context.ops.scatter_rows(features, pass.feature_rows, own(context.named->values));
  }

  void backward_pass(const ForwardContext& context, const TowerPass& pass, SavedTensors& saved) const override {
    const at::Tensor features_grad = context.ops.gather_rows(own(context.named->gradients), pass.feature_rows);
    const at::Tensor share = layers_.share_of_backward(context, features_grad, saved).to(at::kFloat);
    const at::Tensor gradient = context.times(share, static_cast<double>(context.ranks.tensor.size()));
    if (is_last()) {
      context.named->gradients[hidden_states] = gradient;
    } else {
      context.ops.add(gradient, context.named->gradients.at(hidden_states));
    }
  }

  LayerChain layers_;
  Range columns_;  // Of the features.
};

class BlockWithFeatures final : public Unit {
 public:
  BlockWithFeatures(std::unique_ptr<Unit> block, int64_t slot) : block_(std::move(block)), slot_(slot) {}

  std::vector<std::string> shared_inputs() const override { return block_->shared_inputs(); }

  void forward(const ForwardContext& context, SavedTensors& saved) const override {
    block_->forward(context, saved);
    if (!context.images || context.is_recompute) return;
    const at::Tensor& x = context.named->values.at(hidden_states);
    context.ops.add(context.own_rows(features_of_tokens(context, slot_, x.size(1))), x);
  }

  void backward(const ForwardContext& context, SavedTensors& saved) const override {
    if (context.images && context.named->gradients.contains(image_features))
      add_features_gradient(context, slot_, context.all_gathered_rows(context.named->gradients.at(hidden_states)));
    block_->backward(context, saved);
  }

 private:
  std::unique_ptr<Unit> block_;
  int64_t slot_;
};

}  // namespace

std::unique_ptr<Unit> build_tower_unit(const Scope& scope, const ModelSpec& model, int64_t unit) {
  const VisionSpec& vision = *model.vision;
  const TowerUnitSpec& spec = vision.units[unit];
  const Scope inner = scope.in_tower(vision.hidden_size, vision.linears).in_module(spec.module);
  if (spec.kind == TowerUnitSpec::Kind::patches) return std::make_unique<PatchEmbedding>(inner, vision, spec);
  if (spec.kind == TowerUnitSpec::Kind::block) return std::make_unique<TowerBlock>(inner, spec.block);
  return std::make_unique<Projector>(inner, spec, model.hidden_size);
}

std::unique_ptr<Unit> with_image_features(std::unique_ptr<Unit> block, int64_t slot) {
  return std::make_unique<BlockWithFeatures>(std::move(block), slot);
}

}  // namespace drover::model
