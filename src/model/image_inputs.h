// A micro-batch's images as one rank's layers need them.
#pragma once

#include "data/images/feature_cache.h"
#include "data/images/loader.h"
#include "model/spec.h"

namespace drover::model {

// Where the rank that runs the tower gets images from. A dry run has neither.
struct ImageFeed {
  data::ImageLoader* loader = nullptr;
  data::FeatureCache* features = nullptr;  // Only for a frozen tower.
};

// Images that go through the tower together.
struct TowerPass {
  struct Member {
    const data::Image* image;
    Range feature_rows;
    uint64_t dropout_key;
  };

  std::vector<Member> members;
  std::shared_ptr<const comm::Ranks> ranks;  // Each context-parallel rank runs the tower alone.
  Range patches;                             // Among those of all passes.
  std::vector<data::PatchGrid> tiles;
  std::vector<int32_t> tile_starts = {0};
  at::Tensor grid_positions, dropout_keys;
  at::Tensor feature_rows;  // int64: where each of its tokens goes.
  decltype(ForwardContext::memos) memos = std::make_shared<decltype(memos)::element_type>();

  // With the patches in place of the tokens.
  ForwardContext context_within(const ForwardContext& text) const;
};

struct ImageInputs {
  int64_t feature_rows = 0;     // Without the last, which is for text. Equal images share theirs.
  at::Tensor feature_of_token;  // int64 [tokens]
  at::Tensor is_text;           // fp32 [tokens, 1]
  std::vector<Range> spans;

  // Of the images that this rank's tokens need, and whose features are not cached. A trained tower has at most one.
  std::vector<TowerPass> passes;
  int64_t patches = 0;
  ImageFeed feed;
  mutable std::vector<std::pair<Range, at::Tensor>> cached;  // Rows of the features, on the host until those are made.
};

// Makes the contexts' image inputs for one rank.
class ImageInputsMaker {
 public:
  // Keeps the references. `runs_tower` is false on later pipeline stages.
  ImageInputsMaker(const ModelSpec& model, const params::ParameterTable& table, bool runs_tower, const ImageFeed& feed)
      : model_(model), is_frozen_(!table.trains_tower()), runs_tower_(runs_tower), feed_(feed) {}

  bool tower_is_frozen() const { return is_frozen_; }
  // Those of `images` that will have to be decoded.
  std::vector<data::Image> to_decode(std::vector<data::Image> images) const;
  data::ImageLoader* loader() const { return feed_.loader; }

  // For a context that has its tokens and no named tensors yet. `images` must outlive it. `dropout_keys` has one for
  // each of them, or is empty without dropout.
  void add_to(ForwardContext& context, std::span<const data::Image> images,
              std::span<const uint64_t> dropout_keys) const;

 private:
  void add_token_inputs(ForwardContext& context, std::span<const data::Image> images, std::span<const Range> rows,
                        ImageInputs& inputs) const;
  std::vector<TowerPass::Member> without_cached(const ForwardContext& context, std::vector<TowerPass::Member> members,
                                                ImageInputs& inputs) const;

  const ModelSpec& model_;
  bool is_frozen_;
  bool runs_tower_;
  ImageFeed feed_;
};

// Those of this rank's tokens, from one slot of the tower: fp32 [tokens, hidden_size], with zeros for text.
at::Tensor features_of_tokens(const ForwardContext& context, int64_t slot, int64_t hidden_size);
// Does nothing if the tower is frozen.
void add_features_gradient(const ForwardContext& context, int64_t slot, const at::Tensor& tokens_grad);

}  // namespace drover::model
