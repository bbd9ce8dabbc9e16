// Mamba-2: each block is one mixer, and there is no attention.
#include "model/families/mamba_settings.h"

namespace drover::model {

ModelSpec describe_mamba2(Settings& config) {
  Mamba2Spec mixer = read_mamba2(config, "num_heads", "head_dim", "state_size");
  mixer.recurrence.activation = read_activation(config, "hidden_act", "silu");
  const NormSpec norm{.epsilon = mixer.norm_epsilon.value()};
  constexpr int64_t any_length = 1 << 30;
  return {.vocab_size = config.size("vocab_size", 32768),
          .hidden_size = config.size("hidden_size", 4096),
          .max_positions = any_length,
          .names = {.embedding = "backbone.embeddings",
                    .blocks = "backbone.layers",
                    .optional_prefix = "backbone.",
                    .in_files = {{"embeddings.", "embedding."}}},
          .linears = {params::Initialiser::normal(static_cast<float>(config.number("initializer_range", 0.1)))},
          .blocks =
              std::vector(read_block_count(config, "num_hidden_layers", 64), BlockSpec{{{norm.named("norm"), mixer}}}),
          .final_norm = norm.named("backbone.norm_f"),
          .tied_head = config.flag("tie_word_embeddings", false)};
}

}  // namespace drover::model
