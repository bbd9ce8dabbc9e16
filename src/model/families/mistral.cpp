// Mistral: Llama with a sliding window, which Ministral has in only some blocks.
#include "model/families/family.h"

namespace drover::model {

ModelSpec describe_mistral(Settings& config) {
  Transformer parts = read_llama_like(config, {.intermediate_size = 14336, .max_positions = 131072, .kv_heads = 8});
  parts.windows = read_windows(config, parts.depth, read_window(config), [](int64_t) { return true; });
  return parts.stack();
}

}  // namespace drover::model
