// Qwen3.5 and Qwen3-Next: three blocks in four have Gated DeltaNet, and the fourth attention with an output gate. Their
// mixtures of experts have a shared expert with a gate of its own.
#include "model/families/expert_settings.h"
#include "model/families/rotary.h"
#include "model/layers/delta_net.h"

namespace drover::model {
namespace {

Transformer read_hybrid(Settings& config, LlamaDefaults defaults) {
  defaults.max_positions = 32768;
  defaults.heads = 16;
  defaults.head_dim = 256;
  defaults.has_own_rope = true;
  Transformer parts = read_llama_like(config, defaults);
  parts.model.names.passed_through = {"mtp."};
  parts.norm.weight = NormWeight::one_plus_weight;
  parts.add_qk_norms();
  AttentionSpec& attention = parts.attention;
  attention.has_output_gate = true;
  attention.qkv_bias = attention.output_bias = config.flag("attention_bias", false);
  attention.rope =
      std::make_shared<RopeSpec>(read_partial_rotary(config, attention.heads.dim, parts.model.max_positions, 0.25));
  return parts;
}

ModelSpec stack_hybrid(Settings& config, const Transformer& parts, bool is_grouped_in_files,
                       const std::function<LayerSpec(int64_t block)>& feed_forward) {
  const RecurrenceSpec recurrence{.key_heads = config.size("linear_num_key_heads", 16),
                                  .key_dim = config.size("linear_key_head_dim", 128),
                                  .heads = config.size("linear_num_value_heads", 32),
                                  .value_dim = config.size("linear_value_head_dim", 128),
                                  .conv_kernel = read_kernel_size(config, "linear_conv_kernel_dim", 4),
                                  .activation = parts.mlp.activation};
  require_divides(config, "linear_num_key_heads", recurrence.key_heads, "linear_num_value_heads", recurrence.heads);
  const LayerSpec delta_net = DeltaNetSpec{recurrence, parts.norm.epsilon, is_grouped_in_files};
  const int64_t period = config.size("full_attention_interval", 4);
  const std::vector<bool> attends = read_blocks_of_type(config, parts.depth, {"full_attention"}, {"linear_attention"},
                                                        [&](int64_t block) { return (block + 1) % period == 0; });
  return parts.stack(
      [&](int64_t index) { return parts.block(attends[index] ? parts.attention : delta_net, feed_forward(index)); });
}

ExpertsSpec read_gated_shared_experts(Settings& config, const Transformer& parts, int64_t count, int64_t per_token) {
  ExpertsSpec experts = read_experts(config, "num_experts", count, per_token);
  experts.intermediate_size = config.size("moe_intermediate_size", 512);
  experts.activation = parts.mlp.activation;
  experts.shared = shared_expert(experts, "mlp.shared_expert", config.size("shared_expert_intermediate_size", 512));
  experts.shared_gate_name = "mlp.shared_expert_gate";
  return experts;
}

}  // namespace

ModelSpec describe_qwen3_5(Settings& config) {
  const Transformer parts = read_hybrid(config, {.vocab_size = 248320, .intermediate_size = 12288, .kv_heads = 4});
  return stack_hybrid(config, parts, false, [&](int64_t) { return parts.mlp; });
}

ModelSpec describe_qwen3_5_moe(Settings& config) {
  const Transformer parts =
      read_hybrid(config, {.vocab_size = 248320, .hidden_size = 2048, .blocks = 40, .kv_heads = 2});
  ExpertsSpec experts = read_gated_shared_experts(config, parts, 256, 8);
  experts.files = ExpertFiles::stacked;
  return stack_hybrid(config, parts, false, [&](int64_t) { return experts; });
}

ModelSpec describe_qwen3_next(Settings& config) {
  const Transformer parts = read_hybrid(
      config, {.vocab_size = 151936, .hidden_size = 2048, .intermediate_size = 5632, .blocks = 48, .kv_heads = 2});
  ExpertsSpec experts = read_gated_shared_experts(config, parts, 512, 10);
  if (!config.flag("norm_topk_prob", true)) experts.router.epsilon.reset();
  const auto is_sparse = read_sparse_blocks(config);
  return stack_hybrid(config, parts, true,
                      [&](int64_t block) { return is_sparse(block) ? LayerSpec(experts) : parts.mlp; });
}

}  // namespace drover::model
