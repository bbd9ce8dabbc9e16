// DeepSeek-V2 and V3, GLM-4.7-Flash and Mistral 4: latent attention, and experts beside shared ones.
#include "model/families/deepseek.h"

#include <fmt/format.h>

#include "model/families/rotary.h"
#include "model/layers/latent_attention.h"

namespace drover::model {
namespace {

const LatentAttentionSpec deepseek_attention{
    .q_rank = 1536, .kv_rank = 512, .plain_dim = 128, .rotary_dim = 64, .value_dim = 128};

LatentAttentionSpec read_latent_sizes(Settings& config, const Transformer& parts, const LatentAttentionSpec& defaults) {
  const params::Heads& heads = parts.attention.heads;
  if (heads.kv != heads.query)
    throw config.error("num_key_value_heads", "differs from `num_attention_heads`",
                       "Latent attention needs them equal");
  LatentAttentionSpec spec{.heads = heads.query,
                           .q_rank = config.is_null("q_lora_rank") ? 0 : config.size("q_lora_rank", defaults.q_rank),
                           .kv_rank = config.size("kv_lora_rank", defaults.kv_rank),
                           .plain_dim = config.size("qk_nope_head_dim", defaults.plain_dim),
                           .rotary_dim = config.size("qk_rope_head_dim", defaults.rotary_dim),
                           .value_dim = config.size("v_head_dim", defaults.value_dim),
                           .dropout = parts.attention.dropout,
                           .bias = config.flag("attention_bias", false)};
  spec.scale = inverse_sqrt(static_cast<double>(spec.plain_dim + spec.rotary_dim)) * yarn_softmax_factor(config);
  return spec;
}

LatentAttentionSpec read_latent_attention(Settings& config, const Transformer& parts,
                                          const LatentAttentionSpec& defaults, bool is_interleaved) {
  LatentAttentionSpec spec = read_latent_sizes(config, parts, defaults);
  RopeSpec rope = read_rotary(config, spec.rotary_dim, parts.model.max_positions, 10000);
  rope.is_interleaved = is_interleaved;
  spec.rope = std::make_shared<RopeSpec>(rope);
  return spec;
}

}  // namespace

ExpertsSpec read_deepseek_experts(Settings& config, const Transformer& parts, const DeepseekExpertDefaults& defaults) {
  ExpertsSpec experts = read_expert_counts(config, "n_routed_experts", defaults.count, defaults.per_token);
  experts.intermediate_size = config.size("moe_intermediate_size", defaults.intermediate_size);
  experts.activation = parts.mlp.activation;
  experts.shared = shared_expert(experts, "mlp.shared_experts",
                                 experts.intermediate_size * config.size("n_shared_experts", defaults.shared));
  experts.shared->bias = parts.mlp.bias;
  return experts;
}

ModelSpec stack_dense_then_sparse(Settings& config, Transformer parts, const LayerSpec& attention,
                                  const ExpertsSpec& experts, int64_t default_dense_blocks) {
  ModuleNames& names = parts.model.names;
  const int64_t predictors =
      std::clamp<int64_t>(config.integer("num_nextn_predict_layers", config.integer("num_mtp_layers", 1)), 0, 16);
  for (int64_t block = parts.depth; block < parts.depth + predictors; ++block)
    names.passed_through.push_back(fmt::format("{}.{}.", names.blocks, block));
  const int64_t dense = config.integer("first_k_dense_replace", default_dense_blocks);
  return parts.stack(
      [&](int64_t index) { return parts.block(attention, index < dense ? LayerSpec(parts.mlp) : experts); });
}

// transformers never applies its `norm_topk_prob`.
ModelSpec describe_deepseek_v2(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 102400, .has_own_rope = true});
  parts.mlp.bias = config.flag("mlp_bias", false);
  ExpertsSpec experts = read_deepseek_experts(config, parts, {.count = 64, .intermediate_size = 1407, .shared = 2});
  experts.router.epsilon.reset();
  experts.router.scale = static_cast<float>(config.positive("routed_scaling_factor", 1));
  if (const std::string method = config.text("topk_method", "greedy"); method == "group_limited_greedy") {
    read_expert_groups(config, {.scores_summed = 1}, experts);
  } else if (method != "greedy") {
    throw config.error("topk_method", fmt::format("is `{}`", method), "Use greedy or group_limited_greedy");
  }
  return stack_dense_then_sparse(config, parts, read_latent_attention(config, parts, deepseek_attention, true), experts,
                                 0);
}

ModelSpec describe_deepseek_v3(Settings& config) {
  const Transformer parts = read_llama_like(config, {.vocab_size = 129280,
                                                     .hidden_size = 7168,
                                                     .intermediate_size = 18432,
                                                     .blocks = 61,
                                                     .max_positions = 4096,
                                                     .heads = 128,
                                                     .has_own_rope = true});
  ExpertsSpec experts = read_deepseek_experts(config, parts, {256, 8, 2048});
  read_biased_router(config, {2.5, {8, 4}}, experts);
  const LatentAttentionSpec attention =
      read_latent_attention(config, parts, deepseek_attention, config.flag("rope_interleave", true));
  return stack_dense_then_sparse(config, parts, attention, experts, 3);
}

// `mlp_layer_types` decides here, and not `first_k_dense_replace`.
ModelSpec describe_glm4_moe_lite(Settings& config) {
  const Transformer parts = read_llama_like(config, {.vocab_size = 154880,
                                                     .hidden_size = 2048,
                                                     .intermediate_size = 10240,
                                                     .blocks = 47,
                                                     .max_positions = 202752,
                                                     .heads = 20,
                                                     .norm_epsilon = 1e-5,
                                                     .has_own_rope = true});
  ExpertsSpec experts = read_deepseek_experts(config, parts, {64, 4, 1536});
  read_biased_router(config, {1.8}, experts);
  const LatentAttentionSpec attention = read_latent_attention(
      config, parts, {.q_rank = 768, .kv_rank = 512, .plain_dim = 192, .rotary_dim = 64, .value_dim = 256},
      config.flag("rope_interleave", true));
  const std::vector<std::string> types = read_layer_types(config, parts.depth, "mlp_layer_types");
  ModelSpec model = stack_dense_then_sparse(config, parts, attention, experts, 1);
  for (int64_t index = 0; index < parts.depth; ++index) {
    const bool is_sparse = types.empty() ? index > 0 : types[index] == "sparse";
    model.blocks[index].sublayers[1].layer = is_sparse ? LayerSpec(experts) : parts.mlp;
  }
  return model;
}

ModelSpec describe_mistral4(Settings& config) {
  const Transformer parts = read_llama_like(config, {.vocab_size = 131072,
                                                     .intermediate_size = 12288,
                                                     .blocks = 36,
                                                     .max_positions = 1048576,
                                                     .padding_token = 11,
                                                     .has_own_rope = true});
  ExpertsSpec experts = read_deepseek_experts(config, parts, {128, 4, 2048});
  read_biased_router(config, {}, experts);
  experts.router.uses_sigmoid = false;
  experts.router.selection_bias_name.clear();
  experts.files = ExpertFiles::stacked;
  LatentAttentionSpec attention = read_latent_sizes(
      config, parts, {.q_rank = 1024, .kv_rank = 256, .plain_dim = 64, .rotary_dim = 64, .value_dim = 128});
  const int64_t head_dim = attention.plain_dim + attention.rotary_dim;
  RopeSpec rope = read_partial_rotary(config, head_dim, parts.model.max_positions,
                                      static_cast<double>(attention.rotary_dim) / static_cast<double>(head_dim));
  if (2 * std::ssize(rope.inverse_frequencies) != attention.rotary_dim)
    throw config.error("partial_rotary_factor", "does not fit `qk_rope_head_dim`", "Remove it");
  rope.is_interleaved = config.flag("rope_interleave", true);
  read_query_growth(config, rope);
  attention.rope = std::make_shared<RopeSpec>(rope);
  return stack_dense_then_sparse(config, parts, attention, experts, 0);
}

}  // namespace drover::model
