// The speedrun model of modded-nanogpt at commit 44edaea6, which transformers does not have: GPT-2's names and sizes,
// with RoPE, norms without a weight, no biases, and an attention output that shrinks with depth.
#include "model/families/family.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_nanogpt(Settings& config) {
  const int64_t hidden_size = config.size("n_embd", 768);
  Transformer parts = gpt2_like(config, hidden_size, config.size("n_head", 12));
  ModelSpec& model = parts.model;
  model.names.buffers = {"rotary.inv_freq"};
  model.vocab_size = config.size("vocab_size", 50257);
  model.max_positions = config.size("max_position_embeddings", 1024);
  model.tied_head = config.flag("tie_word_embeddings", true);
  model.linears = {.initialiser = {params::Initialiser::Kind::fan_in}, .fused_is_one_matrix_for_muon = true};
  parts.depth = read_block_count(config, "n_layer", 12);
  parts.norm = {.epsilon = 1e-6F, .weight = NormWeight::none};
  parts.mlp.activation = kernels::Activation::gelu;

  AttentionSpec& attention = parts.attention;
  attention.scale = inverse_sqrt(static_cast<double>(attention.heads.dim));
  attention.output_scale = inverse_sqrt(static_cast<double>(2 * parts.depth));
  attention.rope = reversed(read_rotary(config, attention.heads.dim, model.max_positions, 10000));
  return parts.stack();
}

}  // namespace drover::model
