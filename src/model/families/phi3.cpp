// Phi-3, 3.5 and 4: Llama with one matrix for Q, K and V and one for gate and up, and LongRoPE.
#include "model/families/family.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_phi3(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 32064,
                                               .hidden_size = 3072,
                                               .intermediate_size = 8192,
                                               .max_positions = 4096,
                                               .norm_epsilon = 1e-5,
                                               .padding_token = 32000,
                                               .has_own_rope = true});
  AttentionSpec& attention = parts.attention;
  attention.qkv_names = {"self_attn.qkv_proj"};
  attention.rope = std::make_shared<RopeSpec>(read_long_rotary(config, attention.heads.dim, parts.model.max_positions));
  attention.window = config.has("sliding_window") ? read_window(config) : 0;
  parts.mlp.input_names = {"mlp.gate_up_proj"};
  parts.residual_dropout = config.probability("resid_pdrop", 0);  // transformers never applies `embd_pdrop`.
  return parts.stack();
}

}  // namespace drover::model
