// LFM2 and its mixture of experts: most blocks have a gated short convolution in place of attention.
#include <fmt/format.h>

#include "model/families/expert_settings.h"
#include "model/layers/short_conv.h"

namespace drover::model {
namespace {

int64_t read_intermediate_size(Settings& config, int64_t stated) {
  int64_t size = config.size("block_ff_dim", stated);
  if (!config.flag("block_auto_adjust_ff_dim", true)) return size;
  size = 2 * size / 3;
  if (!config.is_null("block_ffn_dim_multiplier")) {
    constexpr double too_large = 1 << 30;
    const int64_t multiple = config.size("block_multiple_of", 256);
    const double scaled = config.positive("block_ffn_dim_multiplier", 1) * static_cast<double>(size);
    size = scaled < too_large ? multiple * divide_rounding_up(static_cast<int64_t>(scaled), multiple) : 0;
  }
  if (size > 0) return size;
  throw config.error(config.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size",
                     "is not between 1 and 2^30 once it is adjusted",
                     "Set `block_auto_adjust_ff_dim` to false, or change `block_ffn_dim_multiplier`");
}

LlamaDefaults lfm2_defaults(int64_t hidden_size, int64_t intermediate_size) {
  return {.vocab_size = 65536,
          .hidden_size = hidden_size,
          .intermediate_size = intermediate_size,
          .max_positions = 128000,
          .kv_heads = 8,
          .activation_key = nullptr,
          .norm_epsilon_key = "norm_eps",
          .norm_epsilon = 1e-5,
          .rope_theta = 1e6,
          .tied_head = true,
          .padding_token = 0};
}

ModelSpec stack_lfm2(Settings& config, Transformer parts, const std::optional<ExpertsSpec>& experts,
                     int64_t dense_blocks) {
  parts.model.tied_head = config.flag("tie_embedding", parts.model.tied_head);
  parts.attention_norm_name = "operator_norm";
  parts.mlp_norm_name = "ffn_norm";
  parts.final_norm_name = "model.embedding_norm";
  parts.add_qk_norms("self_attn.q_layernorm", "self_attn.k_layernorm");
  parts.attention.output_name = "self_attn.out_proj";
  parts.attention.dropout = 0;  // transformers never applies `attention_dropout` here.
  parts.mlp.input_names = {"feed_forward.w1", "feed_forward.w3"};
  parts.mlp.output_name = "feed_forward.w2";

  const ShortConvSpec conv{read_kernel_size(config, "conv_L_cache", 3), config.flag("conv_bias", false)};
  const std::vector<int64_t> listed = config.integers("full_attn_idxs");
  const std::vector<bool> attends = read_blocks_of_type(
      config, parts.depth, {"full_attention"}, {"conv"},
      [&](int64_t block) { return !config.has("full_attn_idxs") || std::ranges::count(listed, block) > 0; });
  return parts.stack([&](int64_t index) {
    return parts.block(attends[index] ? LayerSpec(parts.attention) : conv,
                       experts && index >= dense_blocks ? LayerSpec(*experts) : parts.mlp);
  });
}

}  // namespace

ModelSpec describe_lfm2(Settings& config) {
  Transformer parts = read_llama_like(config, lfm2_defaults(2560, 12288));
  parts.mlp.intermediate_size = read_intermediate_size(config, parts.mlp.intermediate_size);
  return stack_lfm2(config, parts, {}, 0);
}

ModelSpec describe_lfm2_moe(Settings& config) {
  ExpertsSpec experts = read_expert_counts(config, "num_experts", 32, 4);
  experts.intermediate_size = config.size("moe_intermediate_size", 1792);
  experts.router = {.name = "feed_forward.gate",
                    .uses_sigmoid = true,
                    .selection_bias_name = config.flag("use_expert_bias", true) ? "feed_forward.expert_bias" : "",
                    .epsilon = config.flag("norm_topk_prob", true) ? std::optional(1e-6F) : std::nullopt,
                    .scale = static_cast<float>(config.positive("routed_scaling_factor", 1))};
  experts.experts_name = "feed_forward.experts";
  experts.input_names = {"w1", "w3"};
  experts.output_name = "w2";
  experts.peft_fuses_adapters = false;
  return stack_lfm2(config, read_llama_like(config, lfm2_defaults(2048, 7168)), experts,
                    config.integer("num_dense_layers", 2));
}

}  // namespace drover::model
