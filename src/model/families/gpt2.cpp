// GPT-2: learned positions, LayerNorm, biases everywhere, and matrices stored transposed.
#include <cmath>

#include "model/families/family.h"

namespace drover::model {

ModelSpec describe_gpt2(Settings& config) {
  if (config.flag("add_cross_attention", false)) {
    throw config.error("add_cross_attention", "is not supported", "Use a decoder-only model");
  }
  // transformers also takes Llama's names for four of the sizes, and lets them win.
  const int64_t hidden_size = config.size("hidden_size", config.size("n_embd", 768));
  Transformer parts = gpt2_like(config, hidden_size, config.size("num_attention_heads", config.size("n_head", 12)));
  ModelSpec& model = parts.model;
  model.vocab_size = config.size("vocab_size", 50257);
  model.max_positions = config.size("max_position_embeddings", config.size("n_positions", 1024));
  parts.mlp.intermediate_size = config.size("n_inner", 4 * hidden_size);
  parts.depth = read_block_count(config, "num_hidden_layers", read_block_count(config, "n_layer", 12));

  model.names.position_embedding = "transformer.wpe";
  model.names.step_head = "classifier";
  model.names.optional_prefix = "transformer.";
  model.names.buffers = {".attn.bias", ".attn.masked_bias"};
  model.linears = {.initialiser = read_initialiser(config), .transposed_in_files = true};
  parts.attention.output_initialiser = parts.mlp.output_initialiser =
      params::Initialiser::normal(static_cast<float>(model.linears.initialiser.value / std::sqrt(2 * parts.depth)));

  parts.mlp.activation = read_activation(config, "activation_function", "gelu_new");
  parts.norm = {.epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5)), .is_layer_norm = true};
  parts.attention.qkv_bias = parts.attention.output_bias = parts.mlp.bias = true;
  model.tied_head = config.flag("tie_word_embeddings", true);
  model.embedding_dropout = config.probability("embd_pdrop", 0.1);
  parts.attention.dropout = config.probability("attn_pdrop", 0.1);
  parts.residual_dropout = config.probability("resid_pdrop", 0.1);

  const double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(parts.attention.heads.dim) : 1;
  const bool falls_with_depth = config.flag("scale_attn_by_inverse_layer_idx", false);
  return parts.stack([&](int64_t index) {
    AttentionSpec attention = parts.attention;
    attention.scale = static_cast<float>(falls_with_depth ? scale / static_cast<double>(index + 1) : scale);
    return parts.block(attention, parts.mlp);
  });
}

}  // namespace drover::model
