// Qwen3-MoE: Qwen 3 with experts in all blocks, or in some.
#include "families/family.h"

namespace drover {

ModelDescription describe_qwen3_moe(Settings& config) {
  ModelDescription model = describe_llama_like(config, {.vocabulary = 151936,
                                                        .width = 2048,
                                                        .mlp_width = 6144,
                                                        .blocks = 24,
                                                        .max_positions = 32768,
                                                        .key_value_heads = 4});
  model.query_key_norm = true;
  model.query_key_value_bias = model.attention_output_bias = config.flag("attention_bias", false);

  const int64_t window = config.flag("use_sliding_window", false) ? read_window(config) : 0;
  const int64_t step = config.size("decoder_sparse_step", 1);
  const std::vector<int64_t> dense = config.integers("mlp_only_layers");
  for (int64_t index = 0; index < std::ssize(model.blocks); ++index) {
    model.blocks[index].window = window;
    model.blocks[index].has_experts = (index + 1) % step == 0 && std::ranges::count(dense, index) == 0;
  }
  // The Hub's files have the first spelling, and transformers writes the second.
  const bool has_first = config.has("num_experts"), has_second = config.has("num_local_experts");
  if (has_first && has_second && config.size("num_experts") != config.size("num_local_experts")) {
    throw config.error("num_experts", "differs from `num_local_experts`", "Make them the same");
  }
  model.experts = read_experts(config, has_second ? "num_local_experts" : "num_experts", 128, 8);
  model.experts.width = config.size("moe_intermediate_size", 768);
  model.experts.weights_sum_to_one = config.flag("norm_topk_prob", false);
  if (model.blocks_with_experts() == 0) model.experts = {};

  model.names.router = "mlp.gate";
  model.names.experts = "mlp.experts";
  model.names.expert_input = {"gate_proj", "up_proj"};
  model.names.expert_output = "down_proj";
  return model;
}

}  // namespace drover
