// The families, and the pieces that several of them share.
#pragma once

#include "families/description.h"
#include "families/settings.h"

namespace drover {

ModelDescription describe_falcon(Settings& config);
ModelDescription describe_gemma2(Settings& config);
ModelDescription describe_gemma3(Settings& config);
ModelDescription describe_gpt2(Settings& config);
ModelDescription describe_llama(Settings& config);
ModelDescription describe_mistral(Settings& config);
ModelDescription describe_mixtral(Settings& config);
ModelDescription describe_nanochat(Settings& config);
ModelDescription describe_nanogpt(Settings& config);
ModelDescription describe_phi3(Settings& config);
ModelDescription describe_qwen2(Settings& config);
ModelDescription describe_qwen3(Settings& config);
ModelDescription describe_qwen3_moe(Settings& config);

// What transformers assumes where a config.json of the family is silent. Unset means derived from other sizes.
struct LlamaDefaults {
  int64_t vocabulary = 32000;
  int64_t width = 4096;
  int64_t mlp_width = 11008;
  int64_t blocks = 32;
  int64_t max_positions = 2048;
  int64_t heads = 32;
  std::optional<int64_t> key_value_heads;
  std::optional<int64_t> head_size;
  const char* activation_key = "hidden_act";
  const char* activation = "silu";
  double norm_epsilon = 1e-6;
  double rotary_theta = 10000;
  bool tied_head = false;
  std::optional<int64_t> padding_token;
  bool has_own_rotary = false;  // The family then reads those settings itself.
};

// The decoder that Llama set the pattern for: RMSNorm, rotary positions, a gated MLP, no biases and no window.
ModelDescription describe_llama_like(Settings& config, const LlamaDefaults& defaults);

// Those that GPT-2 and nanoGPT share.
ModuleNames gpt2_names();

// The width over the heads, or an error that names `n_embd` and `n_head`.
int64_t gpt2_head_size(const Settings& config, const ModelDescription& model);

// Gives `window` to the blocks that `layer_types` marks as sliding or, without that key, to those for which `slides`.
void apply_sliding_window(Settings& config, int64_t window, const std::function<bool(int64_t block)>& slides,
                          ModelDescription& model);
// `sliding_window`, where null means none.
int64_t read_window(Settings& config);

// Reads the number of experts from `count_key`, how many a token takes, and the balancing loss as transformers applies
// it.
ExpertsDescription read_experts(Settings& config, const std::string& count_key, int64_t count, int64_t per_token);

// Null means none, which is 0.
float read_cap(Settings& config, const std::string& key, double fallback);

int64_t read_block_count(Settings& config, const std::string& key, int64_t fallback);
kernels::Activation read_activation(Settings& config, const std::string& key, const std::string& fallback);

}  // namespace drover
