// nanochat: norms without a weight, also after the embedding and on each head of Q and K; squared ReLU; soft-capped
// logits.
#include <cmath>

#include "model/families/family.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_nanochat(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 50304,
                                               .hidden_size = 768,
                                               .intermediate_size = 8192,
                                               .blocks = 12,
                                               .heads = 6,
                                               .activation = "relu2",
                                               .padding_token = 1});
  parts.mlp.input_names = {"mlp.fc1"};
  parts.mlp.output_name = "mlp.fc2";
  parts.mlp.is_gated = false;
  parts.norm.weight = NormWeight::none;
  parts.model.embedding_norm = parts.norm;
  parts.model.logit_soft_cap = read_soft_cap(config, "final_logit_softcapping", 15);

  AttentionSpec& attention = parts.attention;
  attention.qkv_bias = attention.output_bias = config.flag("attention_bias", false);
  attention.output_initialiser = params::Initialiser::normal(parts.model.linears.initialiser.value /
                                                             static_cast<float>(std::sqrt(2 * parts.depth)));
  // It normalises heads after rotating them. That equals the other order as long as RoPE keeps their length.
  parts.add_qk_norms();
  attention.rope = reversed(*attention.rope);
  if (attention.rope->magnitude != 1) {
    throw config.error("rope_parameters", "scales the heads, which is not supported for this family",
                       "Set its `attention_factor` to 1");
  }
  return parts.stack();
}

}  // namespace drover::model
