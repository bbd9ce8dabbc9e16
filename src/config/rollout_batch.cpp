#include "config/rollout_batch.h"

#include <fmt/format.h>

namespace drover::config {

std::optional<InputError> rollout_batch_problem(const Config& config) {
  if (!config.has_rollouts()) return std::nullopt;
  const int64_t batch = config.global_batch_size;
  const int64_t group = config.trl.num_generations.value_or(1);
  if (batch % group != 0) {
    return InputError(
        config.place_of(config.is_set("global_batch_size") ? "global_batch_size" : "trl.num_generations"),
        fmt::format("a step's `global_batch_size` of {} completions is not a multiple of `trl.num_generations`, {}",
                    batch, group),
        fmt::format("Set `global_batch_size: {}`, or change `trl.num_generations`", (batch / group + 1) * group));
  }
  if (config.trl.num_mini_batches > batch) {
    return InputError(config.place_of("trl.num_mini_batches"),
                      fmt::format("`trl.num_mini_batches` is {}, above a step's `global_batch_size` of {} completions",
                                  config.trl.num_mini_batches, batch),
                      "Lower it, or raise `global_batch_size`");
  }
  return std::nullopt;
}

int64_t data_sequences_per_step(const Config& config) {
  return config.global_batch_size / (config.has_rollouts() ? config.trl.num_generations.value_or(1) : 1);
}

}  // namespace drover::config
