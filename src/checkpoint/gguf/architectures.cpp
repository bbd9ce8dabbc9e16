#include "checkpoint/gguf/architectures.h"

#include <cmath>
#include <map>

#include "model/experts/experts.h"

namespace drover::checkpoint::gguf {
namespace {

using enum kernels::Activation;

constexpr uint32_t biases = qkv_bias | output_bias | mlp_bias;
constexpr uint32_t like_llama = biases | interleaved_rope | rope_factors;
constexpr uint32_t like_deepseek = interleaved_rope | leading_dense | routing_keys;
constexpr uint32_t like_gemma3 = scaled_embedding | plain_sliding_rope;

constexpr Architecture normalising_after_attention(std::string_view name, uint32_t traits,
                                                   kernels::Activation activation = silu) {
  return {name, traits, activation, RopeBlocks::all, "post_attention_norm.weight"};
}

constexpr Architecture llama{"llama", like_llama}, deepseek2{"deepseek2", like_deepseek};
constexpr Architecture gemma4{"gemma4", like_gemma3 | listed_windows | rope_factors, gelu_tanh};

// By family.
const std::map<std::string_view, Architecture>& architectures() {
  static const std::map<std::string_view, Architecture> all = {
      {"afmoe",
       {"afmoe", qkv_bias | scaled_embedding | periodic_windows | leading_dense | routing_keys, silu,
        RopeBlocks::all_but_fourth}},
      {"apertus", {"apertus", qkv_bias | output_bias | own_head | rope_factors}},
      {"arcee", {"arcee", qkv_bias | interleaved_rope | rope_factors, relu_squared}},
      {"cohere2",
       {"cohere2", qkv_bias | tied_head | square_heads | interleaved_rope | periodic_windows, silu,
        RopeBlocks::sliding}},
      {"deepseek_v2", deepseek2},
      {"deepseek_v3", deepseek2},
      {"falcon", {"falcon", 0, gelu_tanh}},
      {"falcon_h1", {.name = "falcon-h1", .traits = qkv_bias | mlp_bias, .second_norm = "ffn_norm"}},
      {"gemma2", {"gemma2", qkv_bias | tied_head | scaled_embedding | periodic_windows, gelu_tanh}},
      {"gemma3_text", {"gemma3", qkv_bias | like_gemma3 | periodic_windows, gelu_tanh}},
      {"gemma4_text", gemma4},
      {"gemma4_unified_text", gemma4},
      {"glm4", {"glm4", qkv_bias | fused_gate | interleaved_rope}},
      {"glm4_moe", normalising_after_attention("glm4moe", qkv_bias | leading_dense | routing_keys)},
      {"glm4_moe_lite", deepseek2},
      {"gpt2", {"gpt2", biases, gelu_tanh, RopeBlocks::none}},
      {"gpt_oss",
       normalising_after_attention("gpt-oss", qkv_bias | output_bias | own_head | periodic_windows, clamped_swiglu)},
      {"granitemoehybrid", {"granitehybrid", like_llama | doubled_mamba | scale_keys, silu, RopeBlocks::all_or_none}},
      {"hunyuan_v1_dense", {"hunyuan-dense", qkv_bias}},
      {"lfm2", {.name = "lfm2", .traits = square_heads, .final_norm = "token_embd_norm"}},
      {"lfm2_moe", {.name = "lfm2moe", .traits = square_heads | leading_dense, .final_norm = "token_embd_norm"}},
      {"llama", llama},
      {"mamba2", {"mamba2", doubled_mamba}},
      {"minimax_m2", {"minimax-m2", own_head}},
      {"ministral", llama},
      {"ministral3", {"mistral3", like_llama}},
      {"mistral", llama},
      {"mistral4", {"mistral4", like_deepseek}},
      {"mixtral", llama},
      {"nemotron", {"nemotron", biases | own_head | square_heads, relu_squared}},
      {"nemotron_h", {"nemotron_h", biases | routing_keys, relu_squared, RopeBlocks::none}},
      {"olmo3", {"olmo2", own_head | square_heads | periodic_windows | plain_sliding_rope}},
      {"phi", {"phi2", biases | own_head | square_heads, gelu_tanh}},
      {"phi3", {"phi3", fused_gate | square_heads}},
      {"qwen2", {"qwen2", qkv_bias | square_heads}},
      {"qwen2_5_vl_text", {"qwen2vl", qkv_bias | square_heads | rope_sections}},
      {"qwen3", {"qwen3", qkv_bias}},
      {"qwen3_5_moe_text", normalising_after_attention("qwen35moe", rope_sections | periodic_attention)},
      {"qwen3_5_text", normalising_after_attention("qwen35", rope_sections | periodic_attention)},
      {"qwen3_moe", {"qwen3moe", qkv_bias}},
      {"qwen3_next", normalising_after_attention("qwen3next", periodic_attention)},
      {"qwen3_vl_text", {"qwen3vl", qkv_bias | rope_sections}},
      {"seed_oss", normalising_after_attention("seed_oss", qkv_bias)},
      {"smollm3", {"smollm3", qkv_bias | interleaved_rope, silu, RopeBlocks::all_but_fourth}},
  };
  return all;
}

}  // namespace

double Architecture::score_scale(const model::ModelSpec& model, const params::Heads& heads) const {
  if (name == "gemma4") return 1;
  // llama.cpp knows the 27B models, whose scale differs, by their depth.
  const bool is_27b =
      (name == "gemma2" && model.blocks.size() == 46) || (name == "gemma3" && model.blocks.size() == 62);
  return 1 / std::sqrt(is_27b ? model.hidden_size / heads.query : heads.dim);
}

std::optional<Architecture> architecture_of(std::string_view text_family, const model::ModelSpec& model) {
  const auto found = architectures().find(text_family);
  if (found == architectures().end()) return std::nullopt;
  Architecture architecture = found->second;
  if (architecture.name == "nemotron_h" && !model.layers<model::ExpertsSpec>().empty())
    architecture.name = "nemotron_h_moe";
  return architecture;
}

}  // namespace drover::checkpoint::gguf
