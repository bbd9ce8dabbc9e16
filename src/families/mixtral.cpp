// Mixtral: Mistral with experts in every block.
#include "families/family.h"

namespace drover {

ModelDescription describe_mixtral(Settings& config) {
  ModelDescription model = describe_llama_like(
      config,
      {.mlp_width = 14336, .max_positions = 131072, .key_value_heads = 8, .norm_epsilon = 1e-5, .rotary_theta = 1e6});
  const int64_t window = config.has("sliding_window") ? read_window(config) : 0;
  for (BlockDescription& block : model.blocks) {
    block.window = window;
    block.has_experts = true;
  }
  model.experts = read_experts(config, "num_local_experts", 8, 2);
  model.experts.width = model.mlp_width;
  if (config.number("router_jitter_noise", 0) != 0) {
    throw config.error("router_jitter_noise", "is not supported", "Set it to 0 in `overrides_of_model_config`");
  }
  model.names.router = "block_sparse_moe.gate";
  model.names.experts = "block_sparse_moe.experts";
  model.names.expert_input = {"w1", "w3"};
  model.names.expert_output = "w2";
  return model;
}

}  // namespace drover
