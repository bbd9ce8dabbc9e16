// nanochat: norms without a gain, also after the embedding and on each head of Q and K; squared ReLU; capped logits.
#include <cmath>

#include "families/family.h"

namespace drover {

ModelDescription describe_nanochat(Settings& config) {
  ModelDescription model = describe_llama_like(config, {.vocabulary = 50304,
                                                        .width = 768,
                                                        .mlp_width = 8192,
                                                        .blocks = 12,
                                                        .heads = 6,
                                                        .activation = "relu2",
                                                        .padding_token = 1});
  model.names.mlp_input = {"mlp.fc1"};
  model.names.mlp_output = "mlp.fc2";
  model.gated_mlp = false;
  model.norm_gain = Gain::none;
  model.embedding_norm = model.query_key_norm = true;
  model.query_key_value_bias = model.attention_output_bias = config.flag("attention_bias", false);
  model.logit_cap = read_cap(config, "final_logit_softcapping", 15);
  model.attention_output_deviation /= static_cast<float>(std::sqrt(2 * model.blocks.size()));

  // It turns the other way, and normalises heads after turning them. That equals the other order while a turn keeps
  // their length.
  for (float& frequency : model.rotary->inverse_frequencies) frequency = -frequency;
  if (model.rotary->magnitude != 1) {
    throw config.error("rope_parameters", "scales the heads, which is not supported for this family",
                       "Set its `attention_factor` to 1");
  }
  return model;
}

}  // namespace drover
