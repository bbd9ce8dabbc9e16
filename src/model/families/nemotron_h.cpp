// Nemotron-H: each block is one layer. It is Mamba-2, attention without positions, an MLP without a gate, or experts.
#include <fmt/format.h>

#include "model/families/expert_settings.h"
#include "model/families/mamba_settings.h"

namespace drover::model {
namespace {

// A letter for each block.
std::string read_pattern(Settings& config) {
  static const std::map<std::string, char> letters = {
      {"linear_attention", 'M'}, {"mamba", 'M'}, {"full_attention", '*'},
      {"attention", '*'},        {"mlp", '-'},   {"moe", 'E'}};
  const char* key = "hybrid_override_pattern";
  for (const char* list : {"layer_types", "layers_block_type"}) key = config.has(list) ? list : key;
  std::string pattern;
  if (key == std::string_view("hybrid_override_pattern")) {
    pattern = config.text(key);
  } else {
    for (const std::string& type : config.texts(key)) pattern += letters.contains(type) ? letters.at(type) : '?';
  }
  constexpr size_t most = 4096;
  if (pattern.empty() || pattern.size() > most || pattern.find_first_not_of("M*-E") != std::string::npos) {
    throw config.error(
        key, "does not list the blocks",
        fmt::format("Give up to {}, each of linear_attention (M), full_attention (*), mlp (-) or moe (E)", most));
  }
  return pattern;
}

MlpSpec mlp_in(const std::string& module, MlpSpec mlp, int64_t intermediate_size) {
  mlp.intermediate_size = intermediate_size;
  mlp.is_gated = false;
  mlp.input_names = {module + ".up_proj"};
  mlp.output_name = module + ".down_proj";
  return mlp;
}

ExpertsSpec read_nemotron_experts(Settings& config, const MlpSpec& mlp) {
  ExpertsSpec experts = read_expert_counts(config, "n_routed_experts", 8, 2);
  experts.intermediate_size = config.size("moe_intermediate_size", 7688);
  experts.activation = mlp.activation;
  experts.router.name = "mixer.gate";
  read_biased_router(config, {}, experts);
  experts.experts_name = "mixer.experts";
  experts.input_names = {"up_proj"};
  experts.peft_fuses_adapters = false;
  experts.shared = mlp_in("mixer.shared_experts", mlp, config.size("moe_shared_expert_intermediate_size", 7688));
  if (!config.has("moe_latent_size")) return experts;
  if (mlp.bias)
    throw config.error("mlp_bias", "is not supported with `moe_latent_size`", "Use a model without one of them");
  experts.latent_size = config.size("moe_latent_size");
  experts.latent_name = "mixer";
  return experts;
}

}  // namespace

// transformers never applies its `attention_bias` or `sliding_window`.
ModelSpec describe_nemotron_h(Settings& config) {
  Transformer parts = read_llama_like(config, {.vocab_size = 131072,
                                               .intermediate_size = 21504,
                                               .max_positions = 4096,
                                               .kv_heads = 8,
                                               .head_dim = 128,
                                               .activation_key = "mlp_hidden_act",
                                               .activation = "relu2",
                                               .norm_epsilon_key = "layer_norm_epsilon",
                                               .norm_epsilon = 1e-5,
                                               .has_own_rope = true});
  ModuleNames& names = parts.model.names;
  names.embedding = "model.embeddings";
  names.in_files = {{"model.", "backbone."}};
  names.passed_through = {"mtp."};
  parts.model.padding_token.reset();
  parts.final_norm_name = "model.norm_f";
  parts.attention.qkv_names = {"mixer.q_proj", "mixer.k_proj", "mixer.v_proj"};
  parts.attention.output_name = "mixer.o_proj";
  parts.mlp.bias = config.flag("mlp_bias", false);
  Mamba2Spec mamba = read_mamba2(config, "mamba_num_heads", "mamba_head_dim", "ssm_state_size");
  mamba.recurrence.activation = read_activation(config, "mamba_hidden_act", "silu");

  const std::string pattern = read_pattern(config);
  std::map<char, LayerSpec> layers = {
      {'M', mamba}, {'*', parts.attention}, {'-', mlp_in("mixer", parts.mlp, parts.mlp.intermediate_size)}};
  if (pattern.find('E') != std::string::npos) layers.emplace('E', read_nemotron_experts(config, parts.mlp));
  parts.depth = std::ssize(pattern);
  return parts.stack([&](int64_t index) { return BlockSpec{{{parts.norm.named("norm"), layers.at(pattern[index])}}}; });
}

}  // namespace drover::model
