// Gemma 4. Beside Gemma 3's norms and windows, it has wider heads in the blocks without a window, and may have keys and
// values that later blocks share, per-layer embeddings, and experts beside the MLP.
#include <fmt/format.h>

#include <cmath>

#include "base/json.h"
#include "model/families/expert_settings.h"
#include "model/families/rotary.h"
#include "model/layers/per_layer_embedding.h"

namespace drover::model {
namespace {

// Those of the blocks without a window. transformers writes them block by block, and releases have two keys.
params::Heads read_global_heads(Settings& config, const Transformer& parts, bool values_are_keys) {
  params::Heads heads = parts.attention.heads;
  const Json by_block = config.child("per_layer_config").json();
  if (!config.has("per_layer_config")) {
    heads.dim = config.size("global_head_dim", 512);
    if (values_are_keys) heads.kv = config.size("num_global_key_value_heads", heads.kv);
  } else if (!by_block.empty()) {
    const auto is_like_first = [&](const auto& entry) {
      const int64_t block = std::strtol(entry.key().c_str(), nullptr, 10);
      return block >= 0 && block < parts.depth && parts.windows[block] == 0 && entry.value() == by_block.front();
    };
    Settings own = config.child("per_layer_config").child(by_block.begin().key());
    const auto entries = by_block.items();
    if (!std::all_of(entries.begin(), entries.end(), is_like_first) ||
        std::ssize(by_block) != std::ranges::count(parts.windows, 0) ||
        own.json().size() != own.json().count("head_dim") + own.json().count("num_key_value_heads")) {
      throw config.error(
          "per_layer_config", "is not supported as it is",
          "Give every full-attention layer the same `head_dim` and `num_key_value_heads`, and nothing else");
    }
    heads = {heads.query, own.size("num_key_value_heads", heads.kv), own.size("head_dim", heads.dim)};
  }
  require_divides(config, "num_global_key_value_heads", heads.kv, "num_attention_heads", heads.query);
  return heads;
}

std::vector<AttentionSpec> read_attention(Settings& config, const Transformer& parts) {
  AttentionSpec sliding = parts.attention, full = parts.attention;
  full.values_are_keys = config.flag("attention_k_eq_v", false);
  full.heads = read_global_heads(config, parts, full.values_are_keys);
  require_rotary_scaling(config);
  const RopeByLayerType rope =
      read_rotary_by_layer_type(config, {full.heads.dim, 1e6}, {sliding.heads.dim, 1e4}, parts.model.max_positions);
  full.rope = std::make_shared<RopeSpec>(rope.full);
  sliding.rope = std::make_shared<RopeSpec>(rope.sliding);
  sliding.window = std::ranges::max(parts.windows);
  std::vector<AttentionSpec> all;
  all.reserve(parts.depth);
  for (const int64_t window : parts.windows) all.push_back(window > 0 ? sliding : full);
  return all;
}

// The last blocks use the keys and values of the last earlier block of their kind. Their own may still be in the files.
void share_keys_and_values(Settings& config, std::vector<AttentionSpec>& all, ModuleNames& names) {
  const int64_t depth = std::ssize(all),
                first = depth - std::clamp<int64_t>(config.integer("num_kv_shared_layers", 0), 0, depth);
  for (int64_t block = first; block < depth; ++block) {
    const auto source = std::ranges::find(all.rend() - first, all.rend(), all[block].window, &AttentionSpec::window);
    if (source == all.rend()) {
      throw config.error("num_kv_shared_layers", "leaves a kind of layer with no keys and values to share", "Lower it");
    }
    if (!source->shared_kv)
      source->shared_kv = std::make_shared<SharedKv>(source->window > 0 ? "sliding_kv" : "full_kv");
    all[block].shared_kv = source->shared_kv;
    all[block].reads_shared_kv = true;
    for (const char* unused : {"k_proj", "v_proj", "k_norm"})
      names.passed_through.push_back(fmt::format("{}.{}.self_attn.{}.", names.blocks, block, unused));
  }
}

// The router and the experts each normalise the residual stream themselves.
ExpertsSpec read_gemma4_experts(Settings& config, const Transformer& parts) {
  ExpertsSpec experts = read_expert_counts(config, "num_experts", {}, {}, "top_k_experts");
  experts.intermediate_size = config.size("moe_intermediate_size");
  experts.activation = parts.mlp.activation;
  experts.router = {.name = "router.proj",
                    .norm = NormSpec{.name = "router", .epsilon = parts.norm.epsilon, .weight_name = "scale"},
                    .logit_scale = inverse_sqrt(static_cast<double>(parts.model.hidden_size)),
                    .expert_scale_name = "router.per_expert_scale"};
  experts.experts_name = "experts";
  experts.files = ExpertFiles::stacked;
  experts.input_norm = parts.norm.named("pre_feedforward_layernorm_2");
  return experts;
}

Transformer read_gemma4(Settings& config, int64_t max_positions, int64_t window) {
  if (config.text("use_bidirectional_attention", "") == "all") {
    throw config.error("use_bidirectional_attention", "is not supported", "Use a model that predicts the next token");
  }
  Transformer parts = read_llama_like(config, {.vocab_size = 262144,
                                               .hidden_size = 2304,
                                               .intermediate_size = 9216,
                                               .blocks = 30,
                                               .max_positions = max_positions,
                                               .heads = 8,
                                               .kv_heads = 4,
                                               .head_dim = 256,
                                               .activation_key = "hidden_activation",
                                               .activation = "gelu_pytorch_tanh",
                                               .tied_head = true,
                                               .padding_token = 0,
                                               .has_own_rope = true});
  parts.mlp_norm_name = "pre_feedforward_layernorm";
  parts.model.embedding_scale = static_cast<float>(std::sqrt(parts.model.hidden_size));
  parts.model.scales_in_embedding = true;
  parts.model.logit_soft_cap = read_soft_cap(config, "final_logit_softcapping", 0);
  parts.add_qk_norms();
  parts.attention.v_norm = NormSpec{.epsilon = parts.norm.epsilon, .weight = NormWeight::none};
  parts.attention.scale = 1;
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  parts.windows = read_windows(config, parts.depth, config.size("sliding_window", window),
                               [](int64_t block) { return (block + 1) % 6 != 0; });
  parts.windows.back() = 0;
  return parts;
}

ModelSpec stack_gemma4(Settings& config, Transformer parts, const std::optional<ExpertsSpec>& experts,
                       const std::optional<PerLayerEmbeddingSpec>& per_layer) {
  std::vector<AttentionSpec> attention = read_attention(config, parts);
  share_keys_and_values(config, attention, parts.model.names);
  const bool widens = config.flag("use_double_wide_mlp", false);
  return parts.stack([&](int64_t index) {
    MlpSpec mlp = parts.mlp;
    if (widens && attention[index].reads_shared_kv) mlp.intermediate_size *= 2;
    BlockSpec block = parts.sandwich(attention[index], mlp);
    if (SublayerSpec& second = block.sublayers[1]; experts) {
      second.layer = BranchesSpec{{{mlp, second.norm, parts.norm.named("post_feedforward_layernorm_1")},
                                   {*experts, {}, parts.norm.named("post_feedforward_layernorm_2")}}};
      second.norm = NormSpec::identity("feedforward");
    }
    if (per_layer)
      block.sublayers.push_back(
          {NormSpec::identity("per_layer_input"), *per_layer, parts.norm.named("post_per_layer_input_norm")});
    block.output_scale_name = "layer_scalar";
    return block;
  });
}

}  // namespace

ModelSpec describe_gemma4(Settings& config) {
  const Transformer parts = read_gemma4(config, 131072, 512);
  std::optional<PerLayerEmbeddingSpec> per_layer;
  if (const char* key = "hidden_size_per_layer_input"; !config.is_null(key) && config.integer(key, 256) != 0) {
    per_layer = {config.size("vocab_size_per_layer_input", 262144), config.size(key, 256), parts.depth,
                 parts.mlp.activation, parts.norm.epsilon};
  }
  const bool has_experts = config.flag("enable_moe_block", false);
  return stack_gemma4(config, parts, has_experts ? std::optional(read_gemma4_experts(config, parts)) : std::nullopt,
                      per_layer);
}

ModelSpec describe_gemma4_unified(Settings& config) {
  return stack_gemma4(config, read_gemma4(config, 262144, 1024), {}, {});
}

}  // namespace drover::model
