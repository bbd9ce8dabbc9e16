// OLMo 3: norms only after each layer, a QK norm over all heads, and a window in three blocks of four.
#include "model/families/family.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_olmo3(Settings& config) {
  Transformer parts =
      read_llama_like(config, {.vocab_size = 50304, .norm_epsilon = 1e-5, .padding_token = 1, .has_own_rope = true});
  parts.add_qk_norms();
  parts.attention.qk_norm_spans_heads = true;
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  parts.windows =
      read_windows(config, parts.depth, read_window(config), [](int64_t block) { return (block + 1) % 4 != 0; });
  const RopeOfLayerType each{parts.attention.heads.dim, 5e5};
  const RopeByLayerType rope = read_rotary_by_layer_type(config, each, each, parts.model.max_positions);
  const auto full = std::make_shared<RopeSpec>(rope.full), sliding = std::make_shared<RopeSpec>(rope.sliding);
  return parts.stack([&](int64_t index) {
    AttentionSpec attention = parts.attention_at(index);
    attention.rope = attention.window > 0 ? sliding : full;
    BlockSpec block = parts.sandwich(attention, parts.mlp);
    for (SublayerSpec& sublayer : block.sublayers) sublayer.norm = NormSpec::identity(sublayer.norm.name);
    return block;
  });
}

}  // namespace drover::model
