// The vision tower of Qwen3-VL and Qwen3.5, and the three axes of position that images give their text models.
#include <fmt/format.h>

#include <cmath>

#include "model/families/vision.h"

namespace drover::model {
namespace {

// M-RoPE: the pairs take turns at time, row and column, until an axis has had its section.
void add_position_axes(Settings& text, std::vector<int64_t> sections, ModelSpec& model) {
  Settings rotary = text.child(text.asks_for_something("rope_scaling") ? "rope_scaling" : "rope_parameters");
  if (rotary.has("mrope_section")) sections = rotary.integers("mrope_section");
  if (sections.size() != 3)
    throw rotary.error("mrope_section", "does not have three numbers", "Give one each for time, height and width");
  std::shared_ptr<RopeSpec> rope;
  model.change_layers<AttentionSpec>([&](AttentionSpec& attention) {
    if (!rope) {
      rope = std::make_shared<RopeSpec>(*attention.rope);
      for (int64_t pair = 0; pair < std::ssize(rope->inverse_frequencies); ++pair)
        rope->axes.push_back(pair / 3 < sections[pair % 3] ? pair % 3 : 0);
    }
    attention.rope = rope;
  });
}

// The last one normalises each patch, and DeepStack's each block of them.
TowerUnitSpec merger(const VisionSpec& vision, const NormSpec& norm, int64_t outputs, int64_t slot) {
  const int64_t patches = vision.merge * vision.merge, width = patches * vision.hidden_size;
  std::vector<LayerSpec> layers = {PatchNormSpec{norm.named("norm"), slot == 0 ? vision.hidden_size : width},
                                   PatchMergeSpec{patches}, PatchLinearSpec{"linear_fc1", width, width, true},
                                   PatchActivationSpec{}, PatchLinearSpec{"linear_fc2", width, outputs, true}};
  if (slot > 0) std::swap(layers[0], layers[1]);
  return {.kind = TowerUnitSpec::Kind::projector,
          .module = slot == 0 ? "model.visual.merger" : fmt::format("model.visual.deepstack_merger_list.{}", slot - 1),
          .layers = layers,
          .slot = slot};
}

VisionSpec read_qwen_tower(Settings& tower, const ModelSpec& model, const std::vector<int64_t>& deepstack_blocks) {
  VisionSpec vision{.hidden_size = tower.size("hidden_size", 1152),
                    .patch_size = read_side(tower, "patch_size", 16),
                    .merge = read_side(tower, "spatial_merge_size", 2),
                    .linears = {read_initialiser(tower)},
                    .has_grid_positions = true};
  Transformer parts = vit_like(tower, vision.hidden_size, "num_heads", 16);
  parts.attention.qkv_names = {"attn.qkv"};
  parts.attention.output_name = "attn.proj";
  parts.attention.rope = read_axial_rotary(tower, parts.attention.heads.dim, 10000, false);
  parts.mlp.intermediate_size = tower.size("intermediate_size", 4304);
  parts.mlp.input_names = {"mlp.linear_fc1"};
  parts.mlp.output_name = "mlp.linear_fc2";
  parts.attention_norm_name = "norm1";
  parts.mlp_norm_name = "norm2";

  const auto side = static_cast<int64_t>(std::sqrt(tower.size("num_position_embeddings", 2304)));
  vision.units.push_back({.kind = TowerUnitSpec::Kind::patches,
                          .module = "model.visual",
                          .layers = {PatchConvSpec{"patch_embed.proj", vision.hidden_size, vision.patch_size,
                                                   read_side(tower, "temporal_patch_size", 2)},
                                     PatchPositionsSpec{"pos_embed.weight", PatchPositionsSpec::Table::interpolated,
                                                        side, vision.hidden_size}}});
  for (int64_t block = 0, depth = read_block_count(tower, "depth", 27); block < depth; ++block) {
    vision.units.push_back(
        {.module = fmt::format("model.visual.blocks.{}", block), .block = parts.block(parts.attention, parts.mlp)});
    if (std::ranges::count(deepstack_blocks, block) > 0)
      vision.units.push_back(merger(vision, parts.norm, model.hidden_size, vision.slots++));
  }
  if (!std::ranges::is_sorted(deepstack_blocks) || vision.slots != std::ssize(deepstack_blocks) + 1)
    throw tower.error("deepstack_visual_indexes", "is not a rising list of the tower's blocks", "Make it one");
  vision.units.push_back(merger(vision, parts.norm, model.hidden_size, 0));
  return vision;
}

void describe_qwen3_vl_tower(Settings& config, Settings& text, ModelSpec& model) {
  Settings tower = config.child("vision_config");
  constexpr const char* key = "deepstack_visual_indexes";
  model.vision = read_qwen_tower(tower, model, tower.has(key) ? tower.integers(key) : std::vector<int64_t>{8, 16, 24});
  model.vision->image_token = config.integer("image_token_id", 151655);
  add_position_axes(text, {24, 20, 20}, model);
}

void describe_qwen3_5_tower(Settings& config, Settings& text, ModelSpec& model) {
  Settings tower = config.child("vision_config");
  model.vision = read_qwen_tower(tower, model, {});
  model.vision->image_token = config.integer("image_token_id", 248056);
  add_position_axes(text, {11, 11, 10}, model);
}

data::ImageProcessor read_qwen_processor(const ProcessorInputs& inputs) {
  data::ImageProcessor processor = read_usual_processor(
      inputs, {.mean = {0.48145466, 0.4578275, 0.40821073}, .deviation = {0.26862954, 0.26130258, 0.27577711}});
  Settings& settings = inputs.processor;
  require_resizing(settings);
  inputs.require("patch_size", 14, inputs.vision.patch_size);
  inputs.require("merge_size", 2, inputs.vision.merge);
  Settings size = settings.child("size");
  processor.sizing =
      data::WithinPixels{settings.size("min_pixels", size.size("shortest_edge", size.size("min_pixels", 3136))),
                         settings.size("max_pixels", size.size("longest_edge", size.size("max_pixels", 1003520)))};
  return processor;
}

}  // namespace

VisionFamily qwen3_vl_vision() { return {{"model.visual."}, describe_qwen3_vl_tower, read_qwen_processor}; }

VisionFamily qwen3_5_vision() { return {{"model.visual."}, describe_qwen3_5_tower, read_qwen_processor}; }

}  // namespace drover::model
