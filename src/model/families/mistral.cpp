// Mistral: Llama with a sliding window, which Ministral has in only some blocks. Ministral 3 scales queries by
// position.
#include "model/families/family.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_mistral(Settings& config) {
  Transformer parts = read_llama_like(config, {.intermediate_size = 14336, .max_positions = 131072, .kv_heads = 8});
  parts.windows = read_windows(config, parts.depth, read_window(config), [](int64_t) { return true; });
  return parts.stack();
}

ModelSpec describe_ministral3(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 131072,
                                               .intermediate_size = 14336,
                                               .blocks = 34,
                                               .max_positions = 262144,
                                               .kv_heads = 8,
                                               .head_dim = 128,
                                               .norm_epsilon = 1e-5,
                                               .padding_token = 11});
  RopeSpec rope = *parts.attention.rope;
  read_query_growth(config, rope);
  parts.attention.rope = std::make_shared<RopeSpec>(rope);
  parts.attention.window = config.has("sliding_window") ? read_window(config) : 0;
  return parts.stack();
}

}  // namespace drover::model
