// Granite 4's hybrids: Mamba-2 or attention, then an MLP with or without experts beside it, and fixed multipliers.
#include "model/families/expert_settings.h"
#include "model/families/mamba_settings.h"

namespace drover::model {
namespace {

LayerSpec read_feed_forward(Settings& config, const Transformer& parts) {
  const MlpSpec shared{.intermediate_size = config.size("shared_intermediate_size", 1024),
                       .activation = parts.mlp.activation,
                       .input_names = {"shared_mlp.input_linear"},
                       .output_name = "shared_mlp.output_linear"};
  if (config.integer("num_local_experts", 8) == 0) return shared;
  ExpertsSpec experts = read_experts(config, "num_local_experts", 8, 2);
  experts.intermediate_size = parts.mlp.intermediate_size;
  experts.activation = parts.mlp.activation;
  experts.router.name = "block_sparse_moe.router";
  experts.experts_name = "block_sparse_moe.experts";
  experts.files = ExpertFiles::stacked;
  experts.shared = shared;
  return experts;
}

}  // namespace

ModelSpec describe_granite_hybrid(Settings& config) {
  Transformer parts = read_llama_like(config, {.has_own_rope = config.text("position_embedding_type", "") != "rope"});
  const auto multiplier = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  parts.model.names.in_files = {{"experts.gate_up_proj", "input_linear.weight"},
                                {"experts.down_proj", "output_linear.weight"},
                                {"router.weight", "router.layer.weight"}};
  parts.model.embedding_scale = multiplier("embedding_multiplier");
  parts.model.logit_scale = 1 / multiplier("logits_scaling");
  parts.attention.scale = multiplier("attention_multiplier");
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  Mamba2Spec mamba = read_prefixed_mamba2(config, parts, config.size("mamba_expand", 2) * parts.model.hidden_size);
  mamba.output_takes_lora = true;
  const LayerSpec feed_forward = read_feed_forward(config, parts);
  const std::vector<bool> attends = read_blocks_of_type(config, parts.depth, {"full_attention", "attention"},
                                                        {"linear_attention", "mamba"}, [](int64_t) { return false; });
  return parts.stack([&](int64_t index) {
    BlockSpec block = parts.block(attends[index] ? LayerSpec(parts.attention) : mamba, feed_forward);
    for (SublayerSpec& sublayer : block.sublayers) sublayer.scale = multiplier("residual_multiplier");
    return block;
  });
}

}  // namespace drover::model
