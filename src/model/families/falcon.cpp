// Falcon: attention and MLP side by side, LayerNorm, and one matrix for Q, K and V. The 7B model has one KV head
// and one norm in a block. The "new decoder" has groups of heads, and two norms (40B) or one (Falcon 2).
#include <fmt/format.h>

#include "model/families/family.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_falcon(Settings& config) {
  if (config.flag("alibi", false))
    throw config.error("alibi", "is not supported", "Use a Falcon model with rotary positions");
  if (!config.flag("parallel_attn", true))
    throw config.error("parallel_attn", "is false, which is not supported", "Use a Falcon model with parallel blocks");
  const bool is_new = config.flag("new_decoder_architecture", false);
  const int64_t norms = config.size("num_ln_in_parallel_attn", is_new ? 2 : 1);
  if (norms > (is_new ? 2 : 1))
    throw config.error("num_ln_in_parallel_attn", fmt::format("is {}", norms),
                       "Use 1, or 2 with `new_decoder_architecture`");

  Transformer parts{
      .attention = {.qkv_names = {"self_attention.query_key_value"},
                    .output_name = "self_attention.dense",
                    .heads_grouped_in_files = true},
      .mlp = {.is_gated = false, .input_names = {"mlp.dense_h_to_4h"}, .output_name = "mlp.dense_4h_to_h"},
      .attention_norm_name = norms == 2 ? "ln_attn" : "input_layernorm",
      .mlp_norm_name = norms == 2 ? "ln_mlp" : "input_layernorm",
      .final_norm_name = "transformer.ln_f"};
  ModelSpec& model = parts.model;
  model.names = {.embedding = "transformer.word_embeddings",
                 .blocks = "transformer.h",
                 .step_head = "classifier",
                 .optional_prefix = "transformer.",
                 .buffers = {"rotary.inv_freq", "rotary_emb.inv_freq"}};
  model.vocab_size = config.size("vocab_size", 65024);
  model.hidden_size = config.size("n_embed", config.size("hidden_size", 4544));
  parts.mlp.intermediate_size = config.size("ffn_hidden_size", 4 * model.hidden_size);
  model.max_positions = config.size("max_position_embeddings", 2048);

  params::Heads& heads = parts.attention.heads;
  heads.query = config.size("num_attention_heads", 71);
  const int64_t stated_groups = config.size("num_kv_heads", heads.query);
  const bool shares_one = config.flag("multi_query", true);
  heads.kv = is_new ? stated_groups : shares_one ? 1 : heads.query;
  if (model.hidden_size % heads.query != 0 || heads.query % heads.kv != 0) {
    throw config.error("num_attention_heads", fmt::format("is {}", heads.query),
                       "Make it divide `hidden_size`, and be a multiple of `num_kv_heads`");
  }
  heads.dim = model.hidden_size / heads.query;
  parts.attention.scale = inverse_sqrt(static_cast<double>(heads.dim));
  parts.depth = read_block_count(config, "num_hidden_layers", 32);

  parts.attention.rope = std::make_shared<RopeSpec>(read_rotary(config, heads.dim, model.max_positions, 10000));
  parts.mlp.activation = read_activation(config, "activation", "gelu");
  parts.norm = {.epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5)), .is_layer_norm = true};
  parts.attention.qkv_bias = parts.attention.output_bias = parts.mlp.bias = config.flag("bias", false);
  model.tied_head = config.flag("tie_word_embeddings", true);
  // transformers applies `attention_dropout` only beside ALiBi.
  parts.residual_dropout = config.probability("hidden_dropout", 0);
  model.linears.initialiser = read_initialiser(config);

  BlockSpec block = parts.block(parts.attention, parts.mlp);
  block.is_parallel = true;
  return parts.stack([&](int64_t) { return block; });
}

}  // namespace drover::model
