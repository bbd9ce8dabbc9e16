// Mistral: Llama with a sliding window, which Ministral has in only some blocks.
#include "families/family.h"

namespace drover {

ModelDescription describe_mistral(Settings& config) {
  ModelDescription model =
      describe_llama_like(config, {.mlp_width = 14336, .max_positions = 131072, .key_value_heads = 8});
  apply_sliding_window(config, read_window(config), [](int64_t) { return true; }, model);
  return model;
}

}  // namespace drover
