// SmolLM3: Llama, with no positions in every fourth block.
#include <fmt/format.h>

#include "model/families/family.h"

namespace drover::model {

ModelSpec describe_smollm3(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 128256,
                                               .hidden_size = 2048,
                                               .blocks = 36,
                                               .max_positions = 32768,
                                               .heads = 16,
                                               .kv_heads = 4,
                                               .rope_theta = 2e6,
                                               .tied_head = true,
                                               .padding_token = 128004});
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  parts.mlp.bias = config.flag("mlp_bias", false);
  const std::vector<int64_t> listed = config.integers("no_rope_layers");  // 1 means that a block has RoPE.
  if (!listed.empty() && std::ssize(listed) < parts.depth) {
    throw config.error("no_rope_layers", fmt::format("has {} entries", listed.size()),
                       fmt::format("Give one for each of the {} layers", parts.depth));
  }
  const int64_t period = config.size("no_rope_layer_interval", 4);
  const auto lacks_rope = [&](int64_t block) {
    return listed.empty() ? (block + 1) % period == 0 : listed[block] == 0;
  };
  const bool slides = config.flag("use_sliding_window", false) && config.has("sliding_window");
  parts.windows = read_windows(config, parts.depth, slides ? read_window(config) : 0, lacks_rope);
  return parts.stack([&](int64_t index) {
    AttentionSpec attention = parts.attention_at(index);
    if (lacks_rope(index)) attention.rope.reset();
    return parts.block(attention, parts.mlp);
  });
}

}  // namespace drover::model
