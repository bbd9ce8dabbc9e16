// Llama 1 to 3, SmolLM2 and the many models that share their layout.
#include "model/families/family.h"

namespace drover::model {

ModelSpec describe_llama(Settings& config) {
  Transformer parts = read_llama_like(config, {});
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  parts.mlp.bias = config.flag("mlp_bias", false);
  return parts.stack();
}

}  // namespace drover::model
