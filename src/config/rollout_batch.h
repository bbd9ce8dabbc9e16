// How the completions of a step divide among prompts and minibatches.
#pragma once

#include <optional>

#include "config/config.h"

namespace drover::config {

// Why `global_batch_size` completions make no rollout. Unset if they do, and in a run without rollouts.
std::optional<InputError> rollout_batch_problem(const Config& config);

// The sequences that a step takes from the data: with rollouts, its prompts.
int64_t data_sequences_per_step(const Config& config);

}  // namespace drover::config
