// A model as plain data. A family fills this in; nothing else knows one family from another.
#pragma once

#include "model/layers/branches.h"

namespace drover::model {

// hidden_states + dropout(scale x post_norm(layer(norm(hidden_states))))
struct SublayerSpec {
  NormSpec norm;
  LayerSpec layer;
  std::optional<NormSpec> post_norm;
  float scale = 1;

  bool operator==(const SublayerSpec&) const = default;
};

struct BlockSpec {
  std::vector<SublayerSpec> sublayers;
  // The sublayers then all read the block's input, and their sum has one dropout. They have no post_norm or scale, and
  // their norms may have one name.
  bool is_parallel = false;
  bool drops_each_update = false;  // In place of that one dropout.
  float dropout = 0;
  std::string output_scale_name;  // A buffer of one number that multiplies a sequential block's result, or empty.

  bool operator==(const BlockSpec&) const = default;
};

// Module names as in transformers.
struct ModuleNames {
  std::string embedding;
  std::string position_embedding;  // Empty unless positions are learned.
  std::string blocks;
  std::string head = "lm_head";
  std::string step_head = "score";  // What a process reward model has in its place.

  std::string optional_prefix;       // Files saved without the head lack it.
  std::vector<std::string> buffers;  // Endings of tensors in older files that are not weights.
  // Other spellings that files may have: a part of a name, and what stands for it. An export keeps its base's.
  std::vector<std::pair<std::string, std::string>> in_files;
  // Starts of the names of stored tensors that Drover does not use, such as a vision tower's. Exports get copies.
  std::vector<std::string> passed_through;
  std::vector<std::string> of_tower;  // Those of a vision tower that Drover can run, and of its projector.
  bool is_multimodal = false;         // The text model is then one of several modules of the published class.

  std::string text_model() const { return blocks.substr(0, blocks.rfind('.')); }
};

// One of the units of a vision tower.
struct TowerUnitSpec {
  enum class Kind {
    patches,  // Its layers turn pixels into hidden states.
    block,
    projector,  // Its layers turn hidden states into image features, and leave them as they are.
  };

  Kind kind = Kind::block;
  std::string module;             // What its parameters' names start with.
  BlockSpec block;                // Of a block.
  std::vector<LayerSpec> layers;  // Of the others, from patch_layers.h and patch_positions.h.
  int64_t slot = 0;               // Of a projector: 0 feeds the embedding, and n adds to the result of block n - 1.

  bool is_like(const TowerUnitSpec& other) const {
    return kind == other.kind && block == other.block && layers == other.layers;
  }
};

struct VisionSpec {
  int64_t hidden_size = 0;
  int64_t patch_size = 0;
  int64_t merge = 1;  // As in data::PatchGrid.
  LinearStyle linears;
  std::vector<TowerUnitSpec> units;  // The first makes the patches, and the last is a projector.
  int64_t slots = 1;
  int64_t image_token = 0;
  std::optional<int64_t> lookup_token;  // What per-layer embeddings are looked up by in its place.
  bool has_grid_positions = false;      // As in data::Image.
  bool centres_pixels = false;          // The tower itself maps 0 to 1 onto -1 to 1.
  int64_t longest_side = 0;             // In patches, where each row and column has a learned position; otherwise 0.

  int64_t values_in_patch() const { return data::Bitmap::channels * patch_size * patch_size; }
};

struct ModelSpec {
  std::string family;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t max_positions = 0;  // A hard limit only where positions are learned.
  ModuleNames names;
  LinearStyle linears;  // Its initialiser is also that of the embeddings and the head.

  float embedding_scale = 1;
  bool scales_in_embedding = false;  // In transformers, the module itself applies that scale.
  double embedding_noise = 0;        // NEFTune's alpha, for what that module returns.
  std::optional<NormSpec> embedding_norm;
  float embedding_dropout = 0;
  std::optional<int64_t> padding_token;  // Its row gets no gradient from the lookup, as in torch.nn.Embedding.

  std::vector<BlockSpec> blocks;

  NormSpec final_norm;
  bool tied_head = false;
  bool head_bias = false;
  float logit_soft_cap = 0;       // Logits become cap x tanh(logit / cap); 0 for none.
  float logit_scale = 1;          // Before that cap.
  bool scalar_head = false;       // It gives a token one number, a reward or a value, in place of logits.
  bool classifies_steps = false;  // The scalar head has a bias, and two numbers: the logits of wrong and right.
  float head_dropout = 0;

  Qat qat;
  std::optional<VisionSpec> vision;  // Only in a run that needs the tower.

  bool has_learned_positions() const { return !names.position_embedding.empty(); }
  // A scale of fake quantisation needs a whole row.
  bool allows_tensor_parallel() const { return !qat.is_on(); }
  Capabilities capabilities() const;
  std::vector<NamedTensorSpec> named_tensors() const;  // The hidden states first.

  // Its layers of one kind, in order.
  template <typename Spec>
  std::vector<const Spec*> layers() const {
    std::vector<const Spec*> found;
    for (const BlockSpec& block : blocks) {
      for (const SublayerSpec& sublayer : block.sublayers) find_in(sublayer.layer, found);
    }
    return found;
  }

  // Calls `change(Spec&)` for each of those.
  template <typename Spec, typename Change>
  void change_layers(const Change& change) {
    for (BlockSpec& block : blocks) {
      for (SublayerSpec& sublayer : block.sublayers) change_in<Spec>(sublayer.layer, change);
    }
  }

  // These two also look into branches.
  template <typename Spec>
  static void find_in(const LayerSpec& layer, std::vector<const Spec*>& found) {
    if (const Spec* spec = layer.as<Spec>()) found.push_back(spec);
    if (const auto* inner = layer.as<BranchesSpec>()) {
      for (const BranchSpec& branch : inner->branches) find_in(branch.layer, found);
    }
  }

  template <typename Spec, typename Change>
  static void change_in(LayerSpec& layer, const Change& change) {
    if (layer.as<Spec>() != nullptr) {
      Spec changed = *layer.as<Spec>();
      change(changed);
      layer = changed;
    } else if (layer.as<BranchesSpec>() != nullptr) {
      BranchesSpec changed = *layer.as<BranchesSpec>();
      for (BranchSpec& branch : changed.branches) change_in<Spec>(branch.layer, change);
      layer = changed;
    }
  }
};

}  // namespace drover::model
