// Turns a model's spec into llama.cpp's keys, and its parameters into llama.cpp's tensors. A scale that the
// architecture lacks goes into the weights. Anything else that it cannot express is refused.
#pragma once

#include <set>

#include "checkpoint/gguf/architectures.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/loading/initial_weights.h"
#include "checkpoint/loading/model_source.h"
#include "model/experts/experts.h"
#include "model/layers/attention.h"
#include "model/layers/delta_net.h"
#include "model/layers/latent_attention.h"
#include "model/layers/mamba2.h"
#include "model/layers/short_conv.h"

namespace drover::checkpoint::gguf {

struct Conversion {
  const ModelSource& source;
  const model::ModelSpec& model;
  Architecture architecture;
  const InitialWeights& weights;
  File& file;
  std::set<params::ParameterId> taken;
  std::set<std::string> deviations;  // Where llama.cpp will compute something a little different.

  std::string key(std::string_view name) const { return std::string(architecture.name) + "." + std::string(name); }
  // Throws InputError unless it `holds`. `lack` continues "llama.cpp's NAME architecture has no".
  void require(bool holds, std::string_view lack) const;

  Rows take(const std::string&
                parameter);  // With its adapter merged in, and its parts, such as Q, K and V, one below the other.
  Rows take_norm(const std::string& prefix, const model::NormSpec& norm);  // What it multiplies by.
  void add_norm(const std::string& prefix, const model::NormSpec& norm, const std::string& name);
};

// One layer of a block, whose result is scale x layer(input_scale x input).
struct LayerConversion {
  Conversion& whole;
  int64_t block = 0;
  std::string prefix;  // Of the block's parameters.
  double input_scale = 1;
  double scale = 1;

  std::string name_of(std::string_view tensor) const {
    return "blk." + std::to_string(block) + "." + std::string(tensor);
  }
  Rows take(const std::string& parameter) const { return whole.take(prefix + parameter); }
  // Those of several modules, one below the other. `kind` is "weight" or "bias".
  Rows take_all(const std::vector<std::string>& modules, std::string_view kind) const;
  void add(std::string_view tensor, Rows rows, std::vector<int64_t> shape = {}) const {
    whole.file.add(name_of(tensor), std::move(rows), std::move(shape));
  }
  // The matrix that gives the layer's result, with its bias.
  void add_output(const std::string& tensor, const std::string& module, bool has_bias = false) const;
};

// Adds all but the tokenizer to the file.
void convert_model(Conversion& conversion);

// Its parts. Those of a layer also set that layer's keys.
void set_attention_keys(Conversion& conversion);
void set_rope_keys(Conversion& conversion, const model::RopeSpec& rope);
void set_feed_forward_keys(Conversion& conversion);
void convert(const LayerConversion& layer, const model::AttentionSpec& spec);
void convert(const LayerConversion& layer, const model::LatentAttentionSpec& spec);
void convert(const LayerConversion& layer, const model::MlpSpec& spec);
void convert(const LayerConversion& layer, const model::ExpertsSpec& spec);
void convert(const LayerConversion& layer, const model::Mamba2Spec& spec);
void convert(const LayerConversion& layer, const model::DeltaNetSpec& spec);
void convert(const LayerConversion& layer, const model::ShortConvSpec& spec);

// The rows of heads of `head_dim`, whose features from `first` rotate, with their pairs where the architecture has
// them.
Rows with_pairs_moved(const Conversion& conversion, const Rows& rows, const model::RopeSpec* rope, int64_t head_dim,
                      int64_t first = 0);

// For each block, its layer of that kind, or null.
template <typename Spec>
std::vector<const Spec*> layer_of_each_block(const model::ModelSpec& model) {
  std::vector<const Spec*> layers;
  for (const model::BlockSpec& block : model.blocks) {
    std::vector<const Spec*> found;
    for (const model::SublayerSpec& sublayer : block.sublayers) model::ModelSpec::find_in(sublayer.layer, found);
    layers.push_back(found.empty() ? nullptr : found.front());
  }
  return layers;
}

// One number if all blocks have the same.
void set_for_each_block(Conversion& conversion, std::string_view key, const std::vector<int32_t>& values);

}  // namespace drover::checkpoint::gguf
