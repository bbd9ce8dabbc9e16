// The vision tower of Idefics3 and SmolVLM: SigLIP on square tiles, and a projection of each block of patches.
#include <fmt/format.h>

#include "model/families/vision.h"

namespace drover::model {
namespace {

void describe_idefics3_tower(Settings& config, Settings& /*text*/, ModelSpec& model) {
  Settings tower = config.child("vision_config");
  const int64_t width = tower.size("hidden_size", 1152);
  VisionSpec vision{.hidden_size = width,
                    .patch_size = read_side(tower, "patch_size", 32),
                    .merge = read_side(config, "scale_factor", 2),
                    .linears = {read_initialiser(tower)},
                    .image_token = config.integer("image_token_id", 128257)};
  Transformer parts = vit_like(tower, width, "num_attention_heads", 16);
  parts.norm.epsilon = static_cast<float>(tower.positive("layer_norm_eps", 1e-6));
  parts.attention.dropout = tower.probability("attention_dropout", 0);
  parts.attention.output_name = "self_attn.out_proj";
  parts.mlp.intermediate_size = tower.size("intermediate_size", 3072);
  parts.mlp.input_names = {"mlp.fc1"};
  parts.mlp.output_name = "mlp.fc2";
  parts.attention_norm_name = "layer_norm1";
  parts.mlp_norm_name = "layer_norm2";

  const int64_t side = tower.size("image_size", 224) / vision.patch_size, merged = vision.merge * vision.merge;
  if (side == 0) throw tower.error("image_size", "is below `patch_size`", "Make it a multiple of that");
  vision.units.push_back(
      {.kind = TowerUnitSpec::Kind::patches,
       .module = "model.vision_model.embeddings",
       .layers = {PatchConvSpec{"patch_embedding", width, vision.patch_size},
                  PatchPositionsSpec{"position_embedding.weight", PatchPositionsSpec::Table::nearest, side, width}}});
  for (int64_t block = 0, depth = read_block_count(tower, "num_hidden_layers", 12); block < depth; ++block)
    vision.units.push_back({.module = fmt::format("model.vision_model.encoder.layers.{}", block),
                            .block = parts.block(parts.attention, parts.mlp)});
  vision.units.push_back(
      {.kind = TowerUnitSpec::Kind::projector,
       .module = "model",
       .layers = {PatchNormSpec{parts.norm.named("vision_model.post_layernorm"), width}, PatchMergeSpec{merged},
                  PatchLinearSpec{"connector.modality_projection.proj", merged * width, model.hidden_size}}});
  model.vision = std::move(vision);
}

data::ImageProcessor read_idefics3_processor(const ProcessorInputs& inputs) {
  constexpr int64_t longest_tile = 4096;
  data::ImageProcessor processor =
      read_usual_processor(inputs, {.filter = config::ResizeFilter::lanczos, .mean = {0.5}, .deviation = {0.5}});
  Settings& settings = inputs.processor;
  data::InTiles tiling{settings.child("size").size("longest_edge", 1456),
                       settings.child("max_image_size").size("longest_edge", 364),
                       settings.flag("do_image_splitting", true)};
  if (!settings.flag("do_resize", true)) tiling.longest_side.reset();
  if (const int64_t block = processor.patch_size * processor.merge;
      tiling.tile_side % block != 0 || tiling.tile_side > longest_tile) {
    throw settings.error("max_image_size", fmt::format("gives tiles of {} pixels", tiling.tile_side),
                         fmt::format("Make its `longest_edge` a multiple of {}, up to {}", block, longest_tile));
  }
  processor.sizing = tiling;
  return processor;
}

}  // namespace

VisionFamily idefics3_vision() {
  return {{"model.vision_model.", "model.connector."}, describe_idefics3_tower, read_idefics3_processor};
}

}  // namespace drover::model
