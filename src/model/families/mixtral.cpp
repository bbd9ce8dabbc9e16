// Mixtral: Mistral with experts in every block.
#include "model/families/family.h"

namespace drover::model {

ModelSpec describe_mixtral(Settings& config) {
  Transformer parts = read_llama_like(
      config,
      {.intermediate_size = 14336, .max_positions = 131072, .kv_heads = 8, .norm_epsilon = 1e-5, .rope_theta = 1e6});
  parts.attention.window = config.has("sliding_window") ? read_window(config) : 0;
  ExpertsSpec experts = read_experts(config, "num_local_experts", 8, 2);
  if (config.number("router_jitter_noise", 0) != 0) {
    throw config.error("router_jitter_noise", "is not supported", "Set it to 0 in `overrides_of_model_config`");
  }
  experts.intermediate_size = parts.mlp.intermediate_size;
  experts.activation = parts.mlp.activation;
  experts.router_name = "block_sparse_moe.gate";
  experts.experts_name = "block_sparse_moe.experts";
  experts.input_names = {"w1", "w3"};
  experts.output_name = "w2";
  return parts.stack([&](int64_t) { return parts.block(parts.attention, experts); });
}

}  // namespace drover::model
