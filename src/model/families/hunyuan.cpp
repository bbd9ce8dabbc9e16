// Hunyuan's dense models: Llama with QK norms after RoPE.
#include "model/families/family.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_hunyuan(Settings& config) {
  Transformer parts =
      read_llama_like(config, {.vocab_size = 290943, .norm_epsilon = 1e-5, .padding_token = 0, .has_own_rope = true});
  AttentionSpec& attention = parts.attention;
  attention.rope = std::make_shared<RopeSpec>(read_ntk_rotary(config, attention.heads.dim, parts.model.max_positions));
  attention.qkv_bias = attention.output_bias = config.flag("attention_bias", false);
  parts.add_qk_norms("self_attn.query_layernorm", "self_attn.key_layernorm");
  attention.qk_norms_follow_rope = true;
  return parts.stack();
}

}  // namespace drover::model
