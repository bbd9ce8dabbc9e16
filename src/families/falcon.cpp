// Falcon: attention and MLP side by side, LayerNorm, and one matrix for Q, K and V. The 7B model has one key/value head
// and one norm in a block. The "new decoder" has groups of heads, and two norms (40B) or one (Falcon 2).
#include <fmt/format.h>

#include <cmath>

#include "families/family.h"
#include "families/rotary.h"

namespace drover {

ModelDescription describe_falcon(Settings& config) {
  if (config.flag("alibi", false))
    throw config.error("alibi", "is not supported", "Use a Falcon model with rotary positions");
  if (!config.flag("parallel_attn", true))
    throw config.error("parallel_attn", "is false, which is not supported", "Use a Falcon model with parallel blocks");
  const bool is_new = config.flag("new_decoder_architecture", false);
  const int64_t norms = config.size("num_ln_in_parallel_attn", is_new ? 2 : 1);
  if (norms > (is_new ? 2 : 1))
    throw config.error("num_ln_in_parallel_attn", fmt::format("is {}", norms),
                       "Use 1, or 2 with `new_decoder_architecture`");

  ModelDescription model;
  model.names = {.embedding = "transformer.word_embeddings",
                 .blocks = "transformer.h",
                 .final_norm = "transformer.ln_f",
                 .step_head = "classifier",
                 .attention_norm = norms == 2 ? "ln_attn" : "input_layernorm",
                 .query_key_value = {"self_attention.query_key_value"},
                 .attention_output = "self_attention.dense",
                 .mlp_norm = norms == 2 ? "ln_mlp" : "input_layernorm",
                 .mlp_input = {"mlp.dense_h_to_4h"},
                 .mlp_output = "mlp.dense_4h_to_h",
                 .optional_prefix = "transformer.",
                 .buffers = {"rotary.inv_freq", "rotary_emb.inv_freq"}};
  model.heads_grouped_in_files = true;

  model.vocabulary = config.size("vocab_size", 65024);
  model.width = config.size("n_embed", config.size("hidden_size", 4544));
  model.mlp_width = config.size("ffn_hidden_size", 4 * model.width);
  model.max_positions = config.size("max_position_embeddings", 2048);
  model.heads = config.size("num_attention_heads", 71);
  const int64_t stated_groups = config.size("num_kv_heads", model.heads);
  const bool shares_one = config.flag("multi_query", true);
  model.key_value_heads = is_new ? stated_groups : shares_one ? 1 : model.heads;
  if (model.width % model.heads != 0 || model.heads % model.key_value_heads != 0) {
    throw config.error("num_attention_heads", fmt::format("is {}", model.heads),
                       "Make it divide `hidden_size`, and be a multiple of `num_kv_heads`");
  }
  model.head_size = model.width / model.heads;
  model.blocks.assign(read_block_count(config, "num_hidden_layers", 32),
                      {.attention_scale = static_cast<float>(1 / std::sqrt(model.head_size))});

  model.rotary = read_rotary(config, model.head_size, model.max_positions, 10000);
  model.activation = read_activation(config, "activation", "gelu");
  model.gated_mlp = false;
  model.layer_norm = model.parallel_blocks = true;
  model.norm_epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5));
  model.query_key_value_bias = model.attention_output_bias = model.mlp_bias = config.flag("bias", false);
  model.tied_head = config.flag("tie_word_embeddings", true);
  // transformers applies `attention_dropout` only beside ALiBi.
  model.residual_dropout = config.probability("hidden_dropout", 0);
  model.initial_deviation = static_cast<float>(config.number("initializer_range", 0.02));
  model.attention_output_deviation = model.mlp_output_deviation = model.initial_deviation;
  return model;
}

}  // namespace drover
