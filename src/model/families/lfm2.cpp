// LFM2: most blocks have a gated short convolution in place of attention.
#include <fmt/format.h>

#include "model/families/family.h"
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

// For each block, whether it has attention.
std::vector<bool> read_attention_blocks(Settings& config, int64_t depth) {
  const std::vector<std::string> types = read_layer_types(config, depth);
  const std::vector<int64_t> listed = config.integers("full_attn_idxs");
  std::vector<bool> attends;
  for (int64_t index = 0; index < depth; ++index) {
    if (types.empty()) {
      attends.push_back(!config.has("full_attn_idxs") || std::ranges::count(listed, index) > 0);
    } else if (types[index] == "conv" || types[index] == "full_attention") {
      attends.push_back(types[index] != "conv");
    } else {
      throw config.error("layer_types", fmt::format("has `{}`", types[index]), "Use conv or full_attention");
    }
  }
  return attends;
}

}  // namespace

ModelSpec describe_lfm2(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 65536,
                                               .hidden_size = 2560,
                                               .intermediate_size = 12288,
                                               .max_positions = 128000,
                                               .kv_heads = 8,
                                               .activation_key = nullptr,
                                               .norm_epsilon_key = "norm_eps",
                                               .norm_epsilon = 1e-5,
                                               .rope_theta = 1e6,
                                               .tied_head = true,
                                               .padding_token = 0});
  parts.model.tied_head = config.flag("tie_embedding", parts.model.tied_head);
  parts.attention_norm_name = "operator_norm";
  parts.mlp_norm_name = "ffn_norm";
  parts.final_norm_name = "model.embedding_norm";
  parts.add_qk_norms("self_attn.q_layernorm", "self_attn.k_layernorm");
  parts.attention.output_name = "self_attn.out_proj";
  parts.attention.dropout = 0;  // transformers never applies `attention_dropout` here.
  parts.mlp.intermediate_size = read_intermediate_size(config, parts.mlp.intermediate_size);
  parts.mlp.input_names = {"feed_forward.w1", "feed_forward.w3"};
  parts.mlp.output_name = "feed_forward.w2";

  constexpr int64_t longest_kernel = 256;
  const ShortConvSpec conv{config.size("conv_L_cache", 3), config.flag("conv_bias", false)};
  if (conv.kernel_size > longest_kernel)
    throw config.error("conv_L_cache", fmt::format("is {}", conv.kernel_size),
                       fmt::format("Use at most {}", longest_kernel));
  const std::vector<bool> attends = read_attention_blocks(config, parts.depth);
  return parts.stack(
      [&](int64_t index) { return parts.block(attends[index] ? LayerSpec(parts.attention) : conv, parts.mlp); });
}

}  // namespace drover::model
