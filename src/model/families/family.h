// What families have in common: the parts of a transformer, and readers of the usual keys of config.json.
#pragma once

#include <functional>

#include "model/families/settings.h"
#include "model/layers/attention.h"
#include "model/layers/mlp.h"
#include "model/spec.h"

namespace drover::model {

// The parts that are alike in every block. A family changes what it must, and then stacks them.
struct Transformer {
  ModelSpec model;  // Without its blocks.
  int64_t depth = 0;
  NormSpec norm;  // Without a name.
  AttentionSpec attention;
  MlpSpec mlp;
  std::vector<int64_t> windows;  // Attention's, for each block. Empty without any.
  std::string attention_norm_name = "input_layernorm";
  std::string mlp_norm_name = "post_attention_layernorm";
  std::string final_norm_name = "model.norm";
  float residual_dropout = 0;

  // RMSNorm or LayerNorm on each head of Q and K.
  void add_qk_norms(const std::string& q_name = "self_attn.q_norm", const std::string& k_name = "self_attn.k_norm");
  AttentionSpec attention_at(int64_t index) const;
  // Each of the two has a norm before it.
  BlockSpec block(LayerSpec mixer, LayerSpec feed_forward) const;
  // With a norm after each of the two as well.
  BlockSpec sandwich(LayerSpec mixer, LayerSpec feed_forward,
                     const std::string& after_mixer = "post_attention_layernorm",
                     const std::string& after_feed_forward = "post_feedforward_layernorm") const;
  // Without `block_at`, each block is attention and then the MLP.
  ModelSpec stack(const std::function<BlockSpec(int64_t index)>& block_at = {}) const;
};

// What transformers assumes where a config.json of the family is silent. Unset means derived from other sizes.
struct LlamaDefaults {
  int64_t vocab_size = 32000;
  int64_t hidden_size = 4096;
  int64_t intermediate_size = 11008;
  int64_t blocks = 32;
  int64_t max_positions = 2048;
  int64_t heads = 32;
  std::optional<int64_t> kv_heads;
  std::optional<int64_t> head_dim;
  const char* activation_key = "hidden_act";  // Null if the family has no such key.
  const char* activation = "silu";
  const char* norm_epsilon_key = "rms_norm_eps";
  double norm_epsilon = 1e-6;
  double rope_theta = 10000;
  bool tied_head = false;
  std::optional<int64_t> padding_token;
  bool has_own_rope = false;  // The family then reads those settings itself.
};

// The pattern that Llama set: RMSNorm, RoPE, a gated MLP, no biases and no sliding window.
Transformer read_llama_like(Settings& config, const LlamaDefaults& defaults);

// The names and the ungated MLP that GPT-2 and nanoGPT share. Throws unless `heads` divides `hidden_size`.
Transformer gpt2_like(const Settings& config, int64_t hidden_size, int64_t heads);

// The usual scale of attention's scores.
float inverse_sqrt(double value);

// Gives `window` to the blocks that `layer_types` marks as sliding or, without that key, to those for which `slides`.
std::vector<int64_t> read_windows(Settings& config, int64_t depth, int64_t window,
                                  const std::function<bool(int64_t block)>& slides);
// `sliding_window`, where null means none.
int64_t read_window(Settings& config);
// `layer_types`: empty, or an entry for each block.
std::vector<std::string> read_layer_types(Settings& config, int64_t depth, const std::string& key = "layer_types");

// For each block, whether `layer_types` gives it one of `names` and not one of `others`. Without that key, `is_default`
// says.
std::vector<bool> read_blocks_of_type(Settings& config, int64_t depth, const std::vector<std::string>& names,
                                      const std::vector<std::string>& others,
                                      const std::function<bool(int64_t block)>& is_default);

// The taps of a causal convolution.
int64_t read_kernel_size(Settings& config, const std::string& key, int64_t fallback);
// Throws unless `key`, whose value is `divisor`, divides the value of `other_key`.
void require_divides(const Settings& config, const std::string& key, int64_t divisor, const std::string& other_key,
                     int64_t value);

// Null means none, which is 0.
float read_soft_cap(Settings& config, const std::string& key, double fallback);

params::Initialiser read_initialiser(Settings& config);
int64_t read_block_count(Settings& config, const std::string& key, int64_t fallback);
kernels::Activation read_activation(Settings& config, const std::string& key, const std::string& fallback);

}  // namespace drover::model
