#include "families/family.h"

#include <fmt/format.h>

#include <cmath>

#include "families/rotary.h"

namespace drover {
namespace {

ModuleNames llama_names() {
  return {.embedding = "model.embed_tokens",
          .blocks = "model.layers",
          .final_norm = "model.norm",
          .attention_norm = "input_layernorm",
          .query_key_value = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
          .query_norm = "self_attn.q_norm",
          .key_norm = "self_attn.k_norm",
          .attention_output = "self_attn.o_proj",
          .mlp_norm = "post_attention_layernorm",
          .mlp_input = {"mlp.gate_proj", "mlp.up_proj"},
          .mlp_output = "mlp.down_proj",
          .optional_prefix = "model.",
          .buffers = {"rotary_emb.inv_freq"}};
}

std::optional<int64_t> read_padding_token(Settings& config, int64_t vocabulary, std::optional<int64_t> fallback) {
  if (config.is_null("pad_token_id") || (!config.has("pad_token_id") && !fallback)) return {};
  const int64_t token = config.integer("pad_token_id", fallback);
  if (token >= vocabulary || token < -vocabulary) {
    throw config.error("pad_token_id", "is outside the vocabulary", "Set it to null, or below `vocab_size`");
  }
  return token < 0 ? token + vocabulary : token;
}

}  // namespace

ModelDescription describe_llama_like(Settings& config, const LlamaDefaults& defaults) {
  ModelDescription model;
  model.names = llama_names();
  model.vocabulary = config.size("vocab_size", defaults.vocabulary);
  model.width = config.size("hidden_size", defaults.width);
  model.mlp_width = config.size("intermediate_size", defaults.mlp_width);
  model.max_positions = config.size("max_position_embeddings", defaults.max_positions);
  model.heads = config.size("num_attention_heads", defaults.heads);
  model.key_value_heads = config.is_null("num_key_value_heads")
                              ? model.heads
                              : config.size("num_key_value_heads", defaults.key_value_heads.value_or(model.heads));
  if (model.heads % model.key_value_heads != 0) {
    throw config.error("num_key_value_heads", fmt::format("is {}", model.key_value_heads),
                       fmt::format("Make it divide `num_attention_heads`, which is {}", model.heads));
  }
  model.head_size = config.size("head_dim", defaults.head_size.value_or(model.width / model.heads));
  if (model.head_size == 0) throw config.error("num_attention_heads", "is above `hidden_size`", "Use fewer heads");

  model.blocks.assign(read_block_count(config, "num_hidden_layers", defaults.blocks),
                      {.attention_scale = static_cast<float>(1 / std::sqrt(model.head_size))});
  if (!defaults.has_own_rotary)
    model.rotary = read_rotary(config, model.head_size, model.max_positions, defaults.rotary_theta);
  model.activation = read_activation(config, defaults.activation_key, defaults.activation);
  model.norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", defaults.norm_epsilon));
  model.tied_head = config.flag("tie_word_embeddings", defaults.tied_head);
  model.padding_token = read_padding_token(config, model.vocabulary, defaults.padding_token);
  model.attention_dropout = config.probability("attention_dropout", 0);
  model.initial_deviation = static_cast<float>(config.number("initializer_range", 0.02));
  model.attention_output_deviation = model.mlp_output_deviation = model.initial_deviation;
  return model;
}

ModuleNames gpt2_names() {
  return {.embedding = "transformer.wte",
          .blocks = "transformer.h",
          .attention_norm = "ln_1",
          .query_key_value = {"attn.c_attn"},
          .attention_output = "attn.c_proj",
          .mlp_norm = "ln_2",
          .mlp_input = {"mlp.c_fc"},
          .mlp_output = "mlp.c_proj"};
}

int64_t gpt2_head_size(const Settings& config, const ModelDescription& model) {
  if (model.width % model.heads != 0) {
    throw config.error("n_head", fmt::format("is {}", model.heads),
                       fmt::format("Make it divide `n_embd`, which is {}", model.width));
  }
  return model.width / model.heads;
}

int64_t read_window(Settings& config) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", 4096);
}

void apply_sliding_window(Settings& config, int64_t window, const std::function<bool(int64_t block)>& slides,
                          ModelDescription& model) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && types.size() != model.blocks.size()) {
    throw config.error("layer_types", fmt::format("has {} entries", types.size()),
                       fmt::format("Give one for each of the {} layers", model.blocks.size()));
  }
  for (int64_t block = 0; block < std::ssize(model.blocks); ++block) {
    if (types.empty() ? !slides(block) : types[block] == "full_attention") continue;
    if (!types.empty() && (types[block] != "sliding_attention" || window == 0)) {
      throw config.error("layer_types", fmt::format("has `{}`", types[block]),
                         "Use full_attention, or sliding_attention with a sliding window turned on");
    }
    model.blocks[block].window = window;
  }
}

ExpertsDescription read_experts(Settings& config, const std::string& count_key, int64_t count, int64_t per_token) {
  constexpr int64_t most = 1024;
  ExpertsDescription experts{.count = config.size(count_key, count),
                             .per_token = config.size("num_experts_per_tok", per_token)};
  if (experts.count > most) {
    throw config.error(count_key, fmt::format("is {}", experts.count), fmt::format("Use at most {} experts", most));
  }
  if (experts.per_token > experts.count) {
    throw config.error("num_experts_per_tok", fmt::format("is {}", experts.per_token),
                       fmt::format("Make it at most `{}`, which is {}", count_key, experts.count));
  }
  const double balancing = config.number("router_aux_loss_coef", 0.001);
  if (balancing < 0) throw config.error("router_aux_loss_coef", "is negative", "Make it 0 or more");
  experts.balancing = config.flag("output_router_logits", false) ? balancing : 0;
  return experts;
}

float read_cap(Settings& config, const std::string& key, double fallback) {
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

}  // namespace drover
