// The speedrun model of modded-nanogpt at commit 44edaea6, which transformers does not have: GPT-2's names and sizes,
// with rotary positions, norms without a gain, no biases, and an attention branch that shrinks with depth.
#include <cmath>

#include "families/family.h"
#include "families/rotary.h"

namespace drover {

ModelDescription describe_nanogpt(Settings& config) {
  ModelDescription model;
  model.names = gpt2_names();
  model.names.buffers = {"rotary.inv_freq"};
  model.vocabulary = config.size("vocab_size", 50257);
  model.width = config.size("n_embd", 768);
  model.mlp_width = 4 * model.width;
  model.max_positions = config.size("max_position_embeddings", 1024);
  model.heads = model.key_value_heads = config.size("n_head", 12);
  model.head_size = gpt2_head_size(config, model);
  model.blocks.assign(read_block_count(config, "n_layer", 12),
                      {.attention_scale = static_cast<float>(1 / std::sqrt(model.head_size))});

  model.rotary = read_rotary(config, model.head_size, model.max_positions, 10000);
  for (float& frequency : model.rotary->inverse_frequencies) frequency = -frequency;  // It turns the other way.
  model.activation = kernels::Activation::gelu;
  model.gated_mlp = false;
  model.norm_gain = Gain::none;
  model.norm_epsilon = 1e-6F;
  model.attention_branch_scale = static_cast<float>(1 / std::sqrt(2 * model.blocks.size()));
  model.tied_head = config.flag("tie_word_embeddings", true);
  model.starts_as_pytorch = model.fused_is_one_for_muon = true;
  return model;
}

}  // namespace drover
