// gpt-oss: attention with sinks, a window in every other block, and experts with biases and a clamped activation.
#include <fmt/format.h>

#include "model/families/expert_settings.h"
#include "model/families/rotary.h"

namespace drover::model {

ModelSpec describe_gpt_oss(Settings& config) {
  require_rotary_scaling(config);
  Transformer parts = read_llama_like(config, {.vocab_size = 201088,
                                               .hidden_size = 2880,
                                               .intermediate_size = 2880,
                                               .blocks = 36,
                                               .max_positions = 131072,
                                               .heads = 64,
                                               .kv_heads = 8,
                                               .head_dim = 64,
                                               .activation_key = nullptr,
                                               .norm_epsilon = 1e-5,
                                               .rope_theta = 150000});
  parts.attention.qkv_bias = parts.attention.output_bias = config.flag("attention_bias", true);
  parts.attention.sinks_name = "self_attn.sinks";
  parts.windows = read_windows(config, parts.depth, config.size("sliding_window", 128),
                               [](int64_t block) { return block % 2 == 0; });
  for (const auto& [key, fixed] :
       {std::pair{"swiglu_alpha", kernels::swiglu_alpha}, {"swiglu_limit", kernels::swiglu_limit}}) {
    if (static_cast<float>(config.number(key, fixed)) != fixed)
      throw config.error(key, "is not supported at that value",
                         fmt::format("Set it to {}, as every release does", fixed));
  }
  ExpertsSpec experts = read_experts(config, "num_local_experts", 128, 4);
  experts.intermediate_size = parts.mlp.intermediate_size;
  experts.activation = kernels::Activation::clamped_swiglu;
  experts.router = {.name = "mlp.router", .bias = true};
  experts.files = ExpertFiles::interleaved;
  return parts.stack([&](int64_t index) { return parts.block(parts.attention_at(index), experts); });
}

}  // namespace drover::model
