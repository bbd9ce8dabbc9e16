// Seed-OSS: Llama with biases in attention, and dropout.
#include "model/families/family.h"

namespace drover::model {

ModelSpec describe_seed_oss(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 155136,
                                               .intermediate_size = 27648,
                                               .blocks = 64,
                                               .max_positions = 524288,
                                               .heads = 80,
                                               .kv_heads = 8,
                                               .head_dim = 128,
                                               .padding_token = 1});
  parts.attention.qkv_bias = config.flag("attention_bias", true);
  parts.attention.output_bias = config.flag("attention_out_bias", false);
  parts.attention.dropout = config.probability("attention_dropout", 0.1);
  parts.mlp.bias = config.flag("mlp_bias", false);
  parts.residual_dropout = config.probability("residual_dropout", 0.1);
  return parts.stack();
}

}  // namespace drover::model
