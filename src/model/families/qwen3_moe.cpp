// Qwen3-MoE: Qwen 3 with experts in all blocks, or in some.
#include "model/families/expert_settings.h"

namespace drover::model {

ModelSpec describe_qwen3_moe(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 151936,
                                               .hidden_size = 2048,
                                               .intermediate_size = 6144,
                                               .blocks = 24,
                                               .max_positions = 32768,
                                               .kv_heads = 4});
  parts.add_qk_norms();
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  parts.attention.window = config.flag("use_sliding_window", false) ? read_window(config) : 0;

  const auto is_sparse = read_sparse_blocks(config);
  // The Hub's files have the first spelling, and transformers writes the second.
  const bool has_first = config.has("num_experts"), has_second = config.has("num_local_experts");
  if (has_first && has_second && config.size("num_experts") != config.size("num_local_experts")) {
    throw config.error("num_experts", "differs from `num_local_experts`", "Make them the same");
  }
  ExpertsSpec experts = read_experts(config, has_second ? "num_local_experts" : "num_experts", 128, 8);
  experts.intermediate_size = config.size("moe_intermediate_size", 768);
  experts.activation = parts.mlp.activation;
  if (!config.flag("norm_topk_prob", false)) experts.router.epsilon.reset();

  return parts.stack(
      [&](int64_t index) { return parts.block(parts.attention, is_sparse(index) ? LayerSpec(experts) : parts.mlp); });
}

}  // namespace drover::model
