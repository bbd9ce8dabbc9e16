// Gemma 4's vision tower, and the embedder that its unified models have in place of one.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "model/families/vision.h"
#include "model/layers/per_layer_embedding.h"

namespace drover::model {
namespace {

constexpr int64_t gemma_image_token = 258880;

// An image's tokens then see each other in the text model.
bool attends_within_images(Settings& text) { return text.text("use_bidirectional_attention", "") == "vision"; }

BlockSpec read_gemma4_tower_block(Settings& tower, const NormSpec& norm) {
  const params::Heads heads{tower.size("num_attention_heads", 12), tower.size("num_key_value_heads", 12),
                            tower.size("head_dim", 64)};
  require_divides(tower, "num_key_value_heads", heads.kv, "num_attention_heads", heads.query);
  Transformer parts{
      .norm = norm,
      .attention = {.heads = heads,
                    .dropout = tower.probability("attention_dropout", 0),
                    .rope = read_axial_rotary(tower, heads.dim, 100, true),
                    .v_norm = NormSpec{.epsilon = norm.epsilon, .weight = NormWeight::none},
                    .looks_ahead = LooksAhead::always},
      .mlp = {tower.size("intermediate_size", 3072), read_activation(tower, "hidden_activation", "gelu_pytorch_tanh")},
      .mlp_norm_name = "pre_feedforward_layernorm"};
  parts.add_qk_norms();
  return parts.sandwich(parts.attention, parts.mlp);
}

void describe_gemma4_tower(Settings& config, Settings& text, ModelSpec& model) {
  using enum LinearStyle::Wrapper;
  Settings tower = config.child("vision_config");
  const int64_t width = tower.size("hidden_size", 768);
  VisionSpec vision{.hidden_size = width,
                    .patch_size = read_side(tower, "patch_size", 16),
                    .merge = read_side(tower, "pooling_kernel_size", 3),
                    .linears = {.initialiser = read_initialiser(tower),
                                .wrapper = tower.flag("use_clipped_linears", false) ? clipping : plain},
                    .image_token = config.integer("image_token_id", gemma_image_token),
                    .centres_pixels = true,
                    .longest_side = tower.size("position_embedding_size", 10240)};
  if (!model.layers<PerLayerEmbeddingSpec>().empty()) vision.lookup_token = model.padding_token.value_or(0);
  vision.units.push_back({.kind = TowerUnitSpec::Kind::patches,
                          .module = "model.vision_tower.patch_embedder",
                          .layers = {PatchLinearSpec{"input_proj", vision.values_in_patch(), width},
                                     PatchPositionsSpec{"position_embedding_table", PatchPositionsSpec::Table::by_axis,
                                                        vision.longest_side, width}}});
  const NormSpec norm{.epsilon = static_cast<float>(tower.positive("rms_norm_eps", 1e-6))};
  const BlockSpec block = read_gemma4_tower_block(tower, norm);
  for (int64_t index = 0, depth = read_block_count(tower, "num_hidden_layers", 16); index < depth; ++index)
    vision.units.push_back({.module = fmt::format("model.vision_tower.encoder.layers.{}", index), .block = block});

  const int64_t pooled = vision.merge * vision.merge;
  std::vector<LayerSpec> layers = {PatchMergeSpec{pooled, std::sqrt(width) / static_cast<double>(pooled)}};
  if (tower.flag("standardize", false))
    layers.emplace_back(StandardiseSpec{"vision_tower.std_bias", "vision_tower.std_scale", width});
  layers.emplace_back(PatchNormSpec{{.epsilon = norm.epsilon, .weight = NormWeight::none}, width});
  layers.emplace_back(PatchLinearSpec{"embed_vision.embedding_projection", width, model.hidden_size});
  vision.units.push_back({.kind = TowerUnitSpec::Kind::projector, .module = "model", .layers = layers});
  model.vision = std::move(vision);
  if (!attends_within_images(text)) return;
  model.change_layers<AttentionSpec>([](AttentionSpec& attention) {
    if (attention.window > 0) attention.looks_ahead = LooksAhead::within_image;
  });
}

// A token's pixels are one patch.
void describe_gemma4_embedder(Settings& config, Settings& text, ModelSpec& model) {
  Settings tower = config.child("vision_config");
  const int64_t width = tower.size("mm_embed_dim", 3840);
  VisionSpec vision{.hidden_size = width,
                    .patch_size = read_side(tower, "patch_size", 16) * read_side(tower, "pooling_kernel_size", 3),
                    .linears = {read_initialiser(tower)},
                    .image_token = config.integer("image_token_id", gemma_image_token),
                    .longest_side = tower.size("mm_posemb_size", 1120)};
  const int64_t pixels = vision.values_in_patch();
  const NormSpec norm{.epsilon = 1e-5F, .is_layer_norm = true};
  const NormSpec last_norm{.epsilon = static_cast<float>(tower.positive("rms_norm_eps", 1e-6)),
                           .weight = NormWeight::none};
  vision.units = {
      {.kind = TowerUnitSpec::Kind::patches,
       .module = "model.embed_vision",
       .layers = {PatchNormSpec{norm.named("patch_ln1"), pixels}, PatchLinearSpec{"patch_dense", pixels, width, true},
                  PatchNormSpec{norm.named("patch_ln2"), width},
                  PatchPositionsSpec{"pos_embedding", PatchPositionsSpec::Table::by_position, vision.longest_side,
                                     width},
                  PatchNormSpec{norm.named("pos_norm"), width}}},
      {.kind = TowerUnitSpec::Kind::projector,
       .module = "model.embed_vision.multimodal_embedder",
       .layers = {PatchNormSpec{last_norm, width}, PatchLinearSpec{"embedding_projection", width, model.hidden_size}}}};
  model.vision = std::move(vision);
  model.names.in_files.insert(model.names.in_files.end(), {{"embed_vision.multimodal_embedder.", "embed_vision."},
                                                           {"embed_vision.", "vision_embedder."}});
  if (attends_within_images(text))
    model.change_layers<AttentionSpec>(
        [](AttentionSpec& attention) { attention.looks_ahead = LooksAhead::within_image_beyond_window; });
}

data::ImageProcessor read_gemma4_processor(const ProcessorInputs& inputs) {
  constexpr std::array<int64_t, 5> budgets = {70, 140, 280, 560, 1120};
  data::ImageProcessor processor = read_usual_processor(inputs, {.normalises = false});
  Settings& settings = inputs.processor;
  require_resizing(settings);
  Settings tower = inputs.config.child("vision_config");
  inputs.require("patch_size", 16, tower.size("patch_size", 16));
  inputs.require("pooling_kernel_size", 3, tower.size("pooling_kernel_size", 3));
  const int64_t most = settings.size("max_soft_tokens", 280),
                longest = inputs.vision.longest_side / inputs.vision.merge;
  if (std::ranges::count(budgets, most) == 0 || most > longest) {
    throw settings.error("max_soft_tokens", fmt::format("is {}", most),
                         fmt::format("Use one of {}{}", fmt::join(budgets, ", "),
                                     longest < budgets.back() ? fmt::format(", up to {}", longest) : ""));
  }
  processor.sizing =
      data::WithinTokens{most, inputs.token("boi_token_id", 255999), inputs.token("eoi_token_id", 258882)};
  return processor;
}

}  // namespace

VisionFamily gemma4_vision() {
  return {{"model.vision_tower.", "model.embed_vision."}, describe_gemma4_tower, read_gemma4_processor};
}

VisionFamily gemma4_unified_vision() {
  return {{"model.vision_embedder.", "model.embed_vision."}, describe_gemma4_embedder, read_gemma4_processor};
}

}  // namespace drover::model
