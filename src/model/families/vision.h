// What the readers of vision towers and of their image processors have in common.
#pragma once

#include "data/images/processor.h"
#include "data/tokenizer/tokenizer.h"
#include "model/families/family.h"
#include "model/layers/patch_layers.h"
#include "model/layers/patch_positions.h"

namespace drover::model {

struct ProcessorInputs {
  Settings& processor;  // The image processor's.
  Settings& config;     // The whole config.json.
  const VisionSpec& vision;
  const data::Tokenizer& tokenizer;

  // The token whose id config.json gives.
  std::string token(const std::string& key, int64_t fallback) const;
  // Throws unless the processor's `key` has the value that the tower needs.
  void require(const std::string& key, int64_t fallback, int64_t needed) const;
};

// How a family sees.
struct VisionFamily {
  std::vector<std::string> modules;  // As ModuleNames::of_tower.
  // Sets `model.vision`, and changes the text model where images bear on it.
  void (*describe_tower)(Settings& config, Settings& text, ModelSpec& model);
  data::ImageProcessor (*read_processor)(const ProcessorInputs& inputs);
};

VisionFamily gemma4_vision();
VisionFamily gemma4_unified_vision();
VisionFamily idefics3_vision();
VisionFamily qwen3_vl_vision();
VisionFamily qwen3_5_vision();

// What transformers assumes where a processor's file is silent.
struct ProcessorDefaults {
  config::ResizeFilter filter = config::ResizeFilter::bicubic;
  bool normalises = true;
  std::vector<double> mean = {0}, deviation = {1};
};
// All but the sizing.
data::ImageProcessor read_usual_processor(const ProcessorInputs& inputs, const ProcessorDefaults& defaults);
void require_resizing(Settings& processor);

// A tower's blocks as in ViT: LayerNorm, biases, an MLP without a gate, and attention within each tile.
Transformer vit_like(Settings& tower, int64_t hidden_size, const std::string& heads_key, int64_t default_heads);
// Half of a head's pairs follow a patch's row, and the other half its column.
std::shared_ptr<const RopeSpec> read_axial_rotary(Settings& tower, int64_t head_dim, double default_theta,
                                                  bool is_gemmas);
// At most 64.
int64_t read_side(Settings& settings, const std::string& key, int64_t fallback);

}  // namespace drover::model
