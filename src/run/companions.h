// The models that GRPO and PPO need beside the policy, before any weight is read.
#pragma once

#include <deque>

#include "checkpoint/blueprint.h"

namespace drover {

struct Companion {
  enum class Duty { reference, reward, value };

  Duty duty = Duty::reference;
  size_t reward = 0;                   // A reward model's place in `trl.rewards`.
  Config config;                       // The run's, changed to describe this model.
  std::optional<Blueprint> blueprint;  // Always set.
  std::optional<size_t> lender;        // Of the frozen weights that it shares: 0 is the policy, and companions follow.

  int64_t text_tokens = 0;  // The most that a reward model reads of a prompt and its completion.

  bool is_trained() const { return duty == Duty::value; }
  std::string name() const;
};

// They never move, since blueprints refer to their configs.
using Companions = std::deque<Companion>;

// Empty without rollouts. A run that only evaluates needs only the reward models.
Companions find_companions(const Blueprint& policy, bool trains, Blueprint::Text text = Blueprint::Text::wanted);

// `config` without its adapter.
Config without_adapter(Config config);

}  // namespace drover
