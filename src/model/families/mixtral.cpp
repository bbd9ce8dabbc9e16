// Mixtral: Mistral with experts in every block. MiniMax-M2 stores its experts alike, and has a sigmoid router and QK
// norms over all heads.
#include "model/families/expert_settings.h"
#include "model/families/rotary.h"

namespace drover::model {
namespace {

ExpertsSpec read_mixtral_experts(Settings& config, const Transformer& parts, int64_t count, int64_t per_token) {
  ExpertsSpec experts = read_experts(config, "num_local_experts", count, per_token);
  if (config.number("router_jitter_noise", 0) != 0) {
    throw config.error("router_jitter_noise", "is not supported", "Set it to 0 in `overrides_of_model_config`");
  }
  experts.intermediate_size = parts.mlp.intermediate_size;
  experts.activation = parts.mlp.activation;
  experts.router.name = "block_sparse_moe.gate";
  experts.experts_name = "block_sparse_moe.experts";
  experts.experts_name_in_memory = "mlp.experts";
  experts.input_names = {"w1", "w3"};
  experts.output_name = "w2";
  return experts;
}

}  // namespace

ModelSpec describe_mixtral(Settings& config) {
  Transformer parts = read_llama_like(
      config,
      {.intermediate_size = 14336, .max_positions = 131072, .kv_heads = 8, .norm_epsilon = 1e-5, .rope_theta = 1e6});
  parts.attention.window = config.has("sliding_window") ? read_window(config) : 0;
  const ExpertsSpec experts = read_mixtral_experts(config, parts, 8, 2);
  return parts.stack([&](int64_t) { return parts.block(parts.attention, experts); });
}

ModelSpec describe_minimax_m2(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 200064,
                                               .hidden_size = 3072,
                                               .intermediate_size = 1536,
                                               .blocks = 62,
                                               .max_positions = 196608,
                                               .heads = 48,
                                               .kv_heads = 8,
                                               .head_dim = 128,
                                               .has_own_rope = true});
  AttentionSpec& attention = parts.attention;
  const int64_t head_dim = attention.heads.dim;
  const double share = static_cast<double>(config.size("rotary_dim", head_dim)) / static_cast<double>(head_dim);
  attention.rope =
      std::make_shared<RopeSpec>(read_partial_rotary(config, head_dim, parts.model.max_positions, share, 5e6));
  parts.add_qk_norms();
  attention.qk_norm_spans_heads = true;

  ExpertsSpec experts = read_mixtral_experts(config, parts, 256, 8);
  if (experts.aux_loss_coef > 0) {
    throw config.error("output_router_logits", "asks for a load-balancing loss, which a sigmoid router does not have",
                       "Set it to false in `overrides_of_model_config`");
  }
  experts.router.uses_sigmoid = true;
  experts.router.selection_bias_name = "block_sparse_moe.e_score_correction_bias";
  return parts.stack([&](int64_t) { return parts.block(attention, experts); });
}

}  // namespace drover::model
