// Apertus: QK norms, and an ungated MLP with xIELU.
#include "model/families/family.h"
#include "model/families/rotary.h"
#include "model/layers/xielu_mlp.h"

namespace drover::model {

ModelSpec describe_apertus(Settings& config) {
  require_rotary_scaling(config);
  Transformer parts = read_llama_like(config, {.vocab_size = 131072,
                                               .intermediate_size = 14336,
                                               .max_positions = 65536,
                                               .activation_key = nullptr,
                                               .norm_epsilon = 1e-5,
                                               .rope_theta = 1.2e7,
                                               .padding_token = 3});
  if (config.text("hidden_act", "xielu") != "xielu")
    throw config.error("hidden_act", "is not supported for this family", "Use xielu");
  parts.attention_norm_name = "attention_layernorm";
  parts.mlp_norm_name = "feedforward_layernorm";
  parts.add_qk_norms();
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  return parts.stack([&](int64_t) { return parts.block(parts.attention, XieluMlpSpec{parts.mlp.intermediate_size}); });
}

}  // namespace drover::model
