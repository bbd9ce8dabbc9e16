// Nemotron-4 and Minitron: LayerNorm whose weight is stored less one, an ungated MLP, and RoPE on half of each head.
#include "model/families/family.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_nemotron(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 256000,
                                               .hidden_size = 6144,
                                               .intermediate_size = 24576,
                                               .max_positions = 4096,
                                               .heads = 48,
                                               .activation = "relu2",
                                               .norm_epsilon_key = "norm_eps",
                                               .norm_epsilon = 1e-5,
                                               .has_own_rope = true});
  parts.norm.is_layer_norm = true;
  parts.norm.weight = NormWeight::one_plus_weight;
  AttentionSpec& attention = parts.attention;
  attention.rope =
      std::make_shared<RopeSpec>(read_partial_rotary(config, attention.heads.dim, parts.model.max_positions, 0.5));
  attention.qkv_bias = attention.output_bias = config.flag("attention_bias", false);
  parts.mlp.bias = config.flag("mlp_bias", false);
  parts.mlp.is_gated = false;
  parts.mlp.input_names = {"mlp.up_proj"};
  return parts.stack();
}

}  // namespace drover::model
