#include "model/families/family.h"

#include <fmt/format.h>

#include <cmath>

#include "model/families/rotary.h"

namespace drover::model {
namespace {

std::optional<int64_t> read_padding_token(Settings& config, int64_t vocabulary, std::optional<int64_t> fallback) {
  if (config.is_null("pad_token_id") || (!config.has("pad_token_id") && !fallback)) return {};
  const int64_t token = config.integer("pad_token_id", fallback);
  if (token >= vocabulary || token < -vocabulary) {
    throw config.error("pad_token_id", "is outside the vocabulary", "Set it to null, or below `vocab_size`");
  }
  return token < 0 ? token + vocabulary : token;
}

}  // namespace

void Transformer::add_qk_norms(const std::string& q_name, const std::string& k_name) {
  attention.q_norm = norm.named(q_name);
  attention.k_norm = norm.named(k_name);
}

AttentionSpec Transformer::attention_at(int64_t index) const {
  AttentionSpec own = attention;
  if (!windows.empty()) own.window = windows[index];
  return own;
}

BlockSpec Transformer::block(LayerSpec mixer, LayerSpec feed_forward) const {
  return {.sublayers = {{norm.named(attention_norm_name), std::move(mixer)},
                        {norm.named(mlp_norm_name), std::move(feed_forward)}},
          .dropout = residual_dropout};
}

BlockSpec Transformer::sandwich(LayerSpec mixer, LayerSpec feed_forward, const std::string& after_mixer,
                                const std::string& after_feed_forward) const {
  BlockSpec both = block(std::move(mixer), std::move(feed_forward));
  both.sublayers[0].post_norm = norm.named(after_mixer);
  both.sublayers[1].post_norm = norm.named(after_feed_forward);
  return both;
}

ModelSpec Transformer::stack(const std::function<BlockSpec(int64_t index)>& block_at) const {
  ModelSpec whole = model;
  whole.final_norm = norm.named(final_norm_name);
  for (int64_t index = 0; index < depth; ++index)
    whole.blocks.push_back(block_at ? block_at(index) : block(attention_at(index), mlp));
  return whole;
}

Transformer read_llama_like(Settings& config, const LlamaDefaults& defaults) {
  Transformer parts;
  ModelSpec& model = parts.model;
  model.names = {.embedding = "model.embed_tokens",
                 .blocks = "model.layers",
                 .optional_prefix = "model.",
                 .buffers = {"rotary_emb.inv_freq"}};
  model.vocab_size = config.size("vocab_size", defaults.vocab_size);
  model.hidden_size = config.size("hidden_size", defaults.hidden_size);
  parts.mlp.intermediate_size = config.size("intermediate_size", defaults.intermediate_size);
  model.max_positions = config.size("max_position_embeddings", defaults.max_positions);

  params::Heads& heads = parts.attention.heads;
  heads.query = config.size("num_attention_heads", defaults.heads);
  heads.kv = config.is_null("num_key_value_heads")
                 ? heads.query
                 : config.size("num_key_value_heads", defaults.kv_heads.value_or(heads.query));
  require_divides(config, "num_key_value_heads", heads.kv, "num_attention_heads", heads.query);
  heads.dim = config.size("head_dim", defaults.head_dim.value_or(model.hidden_size / heads.query));
  if (heads.dim == 0) throw config.error("num_attention_heads", "is above `hidden_size`", "Use fewer heads");
  parts.attention.scale = inverse_sqrt(static_cast<double>(heads.dim));

  parts.depth = read_block_count(config, "num_hidden_layers", defaults.blocks);
  if (!defaults.has_own_rope)
    parts.attention.rope =
        std::make_shared<RopeSpec>(read_rotary(config, heads.dim, model.max_positions, defaults.rope_theta));
  if (defaults.activation_key != nullptr)
    parts.mlp.activation = read_activation(config, defaults.activation_key, defaults.activation);
  parts.norm.epsilon = static_cast<float>(config.positive(defaults.norm_epsilon_key, defaults.norm_epsilon));
  model.tied_head = config.flag("tie_word_embeddings", defaults.tied_head);
  model.padding_token = read_padding_token(config, model.vocab_size, defaults.padding_token);
  parts.attention.dropout = config.probability("attention_dropout", 0);
  model.linears.initialiser = read_initialiser(config);
  return parts;
}

Transformer gpt2_like(const Settings& config, int64_t hidden_size, int64_t heads) {
  require_divides(config, "n_head", heads, "n_embd", hidden_size);
  return {.model = {.hidden_size = hidden_size, .names = {.embedding = "transformer.wte", .blocks = "transformer.h"}},
          .attention = {.heads = {heads, heads, hidden_size / heads},
                        .qkv_names = {"attn.c_attn"},
                        .output_name = "attn.c_proj"},
          .mlp = {.intermediate_size = 4 * hidden_size,
                  .is_gated = false,
                  .input_names = {"mlp.c_fc"},
                  .output_name = "mlp.c_proj"},
          .attention_norm_name = "ln_1",
          .mlp_norm_name = "ln_2",
          .final_norm_name = "transformer.ln_f"};
}

float inverse_sqrt(double value) { return static_cast<float>(1 / std::sqrt(value)); }

int64_t read_window(Settings& config) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
}

std::vector<std::string> read_layer_types(Settings& config, int64_t depth, const std::string& key) {
  std::vector<std::string> types = config.texts(key);
  if (!types.empty() && std::ssize(types) != depth) {
    throw config.error(key, fmt::format("has {} entries", types.size()),
                       fmt::format("Give one for each of the {} layers", depth));
  }
  return types;
}

std::vector<int64_t> read_windows(Settings& config, int64_t depth, int64_t window,
                                  const std::function<bool(int64_t block)>& slides) {
  const std::vector<std::string> types = read_layer_types(config, depth);
  std::vector<int64_t> windows(depth);
  for (int64_t block = 0; block < depth; ++block) {
    if (types.empty() ? !slides(block) : types[block] == "full_attention") continue;
    if (!types.empty() && (types[block] != "sliding_attention" || window == 0)) {
      throw config.error("layer_types", fmt::format("has `{}`", types[block]),
                         "Use full_attention, or sliding_attention with a sliding window turned on");
    }
    windows[block] = window;
  }
  return windows;
}

params::Initialiser read_initialiser(Settings& config) {
  return params::Initialiser::normal(static_cast<float>(config.number("initializer_range", 0.02)));
}

std::vector<bool> read_blocks_of_type(Settings& config, int64_t depth, const std::vector<std::string>& names,
                                      const std::vector<std::string>& others,
                                      const std::function<bool(int64_t block)>& is_default) {
  const std::vector<std::string> types = read_layer_types(config, depth);
  std::vector<bool> matches(depth);
  for (int64_t block = 0; block < depth; ++block) {
    matches[block] = types.empty() ? is_default(block) : std::ranges::count(names, types[block]) > 0;
    if (types.empty() || matches[block] || std::ranges::count(others, types[block]) > 0) continue;
    throw config.error("layer_types", fmt::format("has `{}`", types[block]),
                       fmt::format("Use {} or {}", others.front(), names.front()));
  }
  return matches;
}

int64_t read_kernel_size(Settings& config, const std::string& key, int64_t fallback) {
  constexpr int64_t most = 256;
  const int64_t size = config.size(key, fallback);
  if (size > most) throw config.error(key, fmt::format("is {}", size), fmt::format("Use at most {}", most));
  return size;
}

void require_divides(const Settings& config, const std::string& key, int64_t divisor, const std::string& other_key,
                     int64_t value) {
  if (value % divisor == 0) return;
  throw config.error(key, fmt::format("is {}", divisor),
                     fmt::format("Make it divide `{}`, which is {}", other_key, value));
}

float read_soft_cap(Settings& config, const std::string& key, double fallback) {
  if (config.is_null(key) || (!config.has(key) && fallback == 0)) return 0;
  return static_cast<float>(config.positive(key, fallback));
}

int64_t read_block_count(Settings& config, const std::string& key, int64_t fallback) {
  constexpr int64_t most = 4096;
  const int64_t count = config.size(key, fallback);
  if (count > most) throw config.error(key, fmt::format("is {}", count), fmt::format("Use at most {} layers", most));
  return count;
}

kernels::Activation read_activation(Settings& config, const std::string& key, const std::string& fallback) {
  const std::string name = config.text(key, fallback);
  if (name == "silu" || name == "swish") return kernels::Activation::silu;
  if (name == "gelu" || name == "gelu_python") return kernels::Activation::gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return kernels::Activation::gelu_tanh;
  if (name == "relu") return kernels::Activation::relu;
  if (name == "relu2") return kernels::Activation::relu_squared;
  throw config.error(key, fmt::format("is `{}`, which is not supported", name),
                     "Use silu, gelu, gelu_new, gelu_pytorch_tanh, relu or relu2");
}

}  // namespace drover::model
