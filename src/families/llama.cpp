// Llama 1 to 3, SmolLM2 and the many models that share their layout.
#include "families/family.h"

namespace drover {

ModelDescription describe_llama(Settings& config) {
  ModelDescription model = describe_llama_like(config, {});
  model.query_key_value_bias = config.flag("attention_bias", false);
  model.attention_output_bias = model.query_key_value_bias;
  model.mlp_bias = config.flag("mlp_bias", false);
  return model;
}

}  // namespace drover
