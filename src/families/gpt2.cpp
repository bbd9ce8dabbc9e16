// GPT-2: learned positions, LayerNorm, biases everywhere, and matrices stored transposed.
#include <cmath>

#include "families/family.h"

namespace drover {

ModelDescription describe_gpt2(Settings& config) {
  if (config.flag("add_cross_attention", false)) {
    throw config.error("add_cross_attention", "is not supported", "Use a decoder-only model");
  }
  ModelDescription model;
  model.names = gpt2_names();
  model.names.position_embedding = "transformer.wpe";
  model.names.final_norm = "transformer.ln_f";
  model.names.step_head = "classifier";
  model.names.optional_prefix = "transformer.";
  model.names.buffers = {".attn.bias", ".attn.masked_bias"};
  model.linears_transposed_in_files = true;

  // transformers also takes Llama's names for four of the sizes, and lets them win.
  model.vocabulary = config.size("vocab_size", 50257);
  model.width = config.size("hidden_size", config.size("n_embd", 768));
  model.max_positions = config.size("max_position_embeddings", config.size("n_positions", 1024));
  model.heads = model.key_value_heads = config.size("num_attention_heads", config.size("n_head", 12));
  model.head_size = gpt2_head_size(config, model);
  model.mlp_width = config.size("n_inner", 4 * model.width);

  const int64_t blocks = read_block_count(config, "num_hidden_layers", read_block_count(config, "n_layer", 12));
  const double scale = config.flag("scale_attn_weights", true) ? 1 / std::sqrt(model.head_size) : 1;
  const bool falls_with_depth = config.flag("scale_attn_by_inverse_layer_idx", false);
  for (int64_t depth = 1; depth <= blocks; ++depth) {
    model.blocks.push_back({.attention_scale = static_cast<float>(falls_with_depth ? scale / depth : scale)});
  }

  model.activation = read_activation(config, "activation_function", "gelu_new");
  model.gated_mlp = false;
  model.layer_norm = true;
  model.norm_epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5));
  model.query_key_value_bias = model.attention_output_bias = model.mlp_bias = true;
  model.tied_head = config.flag("tie_word_embeddings", true);
  model.embedding_dropout = config.probability("embd_pdrop", 0.1);
  model.attention_dropout = config.probability("attn_pdrop", 0.1);
  model.residual_dropout = config.probability("resid_pdrop", 0.1);
  model.initial_deviation = static_cast<float>(config.number("initializer_range", 0.02));
  model.attention_output_deviation = model.mlp_output_deviation =
      static_cast<float>(model.initial_deviation / std::sqrt(2 * blocks));
  return model;
}

}  // namespace drover
