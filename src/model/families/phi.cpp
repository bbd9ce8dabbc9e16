// Phi-1.5 and Phi-2: attention and an ungated MLP side by side behind one LayerNorm, and a bias in every linear layer.
#include "model/families/family.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_phi(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 51200,
                                               .hidden_size = 2048,
                                               .intermediate_size = 8192,
                                               .blocks = 24,
                                               .activation = "gelu_new",
                                               .norm_epsilon_key = "layer_norm_eps",
                                               .norm_epsilon = 1e-5,
                                               .has_own_rope = true});
  parts.norm.is_layer_norm = true;
  parts.mlp_norm_name = parts.attention_norm_name;
  parts.final_norm_name = "model.final_layernorm";
  parts.model.head_bias = true;
  parts.model.embedding_dropout = config.probability("embd_pdrop", 0);
  parts.residual_dropout = config.probability("resid_pdrop", 0);

  AttentionSpec& attention = parts.attention;
  attention.rope =
      std::make_shared<RopeSpec>(read_partial_rotary(config, attention.heads.dim, parts.model.max_positions, 0.5));
  attention.output_name = "self_attn.dense";
  if (config.flag("qk_layernorm", false)) parts.add_qk_norms("self_attn.q_layernorm", "self_attn.k_layernorm");
  attention.qkv_bias = attention.output_bias = parts.mlp.bias = true;
  parts.mlp.is_gated = false;
  parts.mlp.input_names = {"mlp.fc1"};
  parts.mlp.output_name = "mlp.fc2";

  BlockSpec block = parts.block(attention, parts.mlp);
  block.is_parallel = block.drops_each_update = true;
  return parts.stack([&](int64_t) { return block; });
}

}  // namespace drover::model
