// Falcon-H1: Mamba-2 and attention side by side in every block, with fixed multipliers throughout.
#include <fmt/format.h>

#include "model/families/mamba_settings.h"

namespace drover::model {
namespace {

template <size_t count>
std::array<float, count> read_multipliers(Settings& config, const char* key) {
  const std::vector<double> given = config.has(key) ? config.numbers(key) : std::vector(count, 1.0);
  if (given.size() != count)
    throw config.error(key, fmt::format("has {} numbers", given.size()), fmt::format("Give {}", count));
  std::array<float, count> all{};
  std::ranges::copy(given, all.begin());
  return all;
}

}  // namespace

ModelSpec describe_falcon_h1(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 128000,
                                               .intermediate_size = 14336,
                                               .max_positions = 8192,
                                               .kv_heads = 8,
                                               .norm_epsilon = 1e-5,
                                               .padding_token = 0});
  const auto multiplier = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  parts.model.embedding_scale = multiplier("embedding_multiplier");
  parts.model.logit_scale = multiplier("lm_head_multiplier");
  parts.mlp_norm_name = "pre_ff_layernorm";
  parts.final_norm_name = "model.final_layernorm";
  parts.attention.scale *= multiplier("key_multiplier");
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", false);
  const std::array<float, 2> of_mlp = read_multipliers<2>(config, "mlp_multipliers");
  parts.mlp.gate_scale = of_mlp[0];
  parts.mlp.bias = config.flag("mlp_bias", false);
  parts.mlp.input_names = {"feed_forward.gate_proj", "feed_forward.up_proj"};
  parts.mlp.output_name = "feed_forward.down_proj";

  const int64_t width = config.is_null("mamba_d_ssm") ? config.size("mamba_expand", 2) * parts.model.hidden_size
                                                      : config.size("mamba_d_ssm", 1024);
  Mamba2Spec mamba = read_prefixed_mamba2(config, parts, width);
  mamba.output_bias = config.flag("projectors_bias", false);
  if (!config.flag("mamba_rms_norm", false)) mamba.norm_epsilon.reset();
  mamba.normalises_before_gate = config.flag("mamba_norm_before_gate", true);
  mamba.multipliers = read_multipliers<5>(config, "ssm_multipliers");

  const BranchesSpec mixers{
      {{.layer = mamba, .input_scale = multiplier("ssm_in_multiplier"), .scale = multiplier("ssm_out_multiplier")},
       {.layer = parts.attention,
        .input_scale = multiplier("attention_in_multiplier"),
        .scale = multiplier("attention_out_multiplier")}}};
  BlockSpec block = parts.block(mixers, parts.mlp);
  block.sublayers[1].scale = of_mlp[1];
  return parts.stack([&](int64_t) { return block; });
}

}  // namespace drover::model
