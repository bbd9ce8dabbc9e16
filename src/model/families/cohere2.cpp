// Command R7B and Command A: attention and MLP side by side behind one LayerNorm, and RoPE only where there is a
// window.
#include "model/families/family.h"

namespace drover::model {

ModelSpec describe_cohere2(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 256000,
                                               .hidden_size = 8192,
                                               .intermediate_size = 22528,
                                               .blocks = 40,
                                               .max_positions = 8192,
                                               .heads = 64,
                                               .norm_epsilon_key = "layer_norm_eps",
                                               .norm_epsilon = 1e-5,
                                               .tied_head = true,
                                               .padding_token = 0});
  parts.norm.is_layer_norm = true;
  parts.norm.layer_norm_has_bias = false;
  parts.mlp_norm_name = parts.attention_norm_name;
  parts.model.logit_scale = static_cast<float>(config.positive("logit_scale", 0.0625));
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  RopeSpec rope = *parts.attention.rope;
  rope.is_interleaved = true;
  parts.attention.rope = std::make_shared<RopeSpec>(rope);
  const int64_t period = config.size("sliding_window_pattern", 4);
  parts.windows =
      read_windows(config, parts.depth, read_window(config), [&](int64_t block) { return (block + 1) % period != 0; });
  return parts.stack([&](int64_t index) {
    AttentionSpec attention = parts.attention_at(index);
    if (attention.window == 0) attention.rope.reset();
    BlockSpec block = parts.block(attention, parts.mlp);
    block.is_parallel = true;
    return block;
  });
}

}  // namespace drover::model
