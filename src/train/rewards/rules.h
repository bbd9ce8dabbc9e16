// The rewards that need no model: a pattern, a comparison with a field of the row, or the user's program.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "config/config.h"
#include "data/samples.h"

namespace drover::train {

struct Reply {
  std::string_view record;  // As data::Sample has it.
  std::string_view completion;
  Place place;                         // The row's.
  std::span<const data::TokenId> ids;  // Of the completion.
  const Json* chat = nullptr;          // With tools: members that replace or join the record's.
};

// One thread uses it at a time.
class RewardRule {
 public:
  virtual ~RewardRule() = default;
  // Unweighted and finite; unset where the rule does not apply to the row. Throws RunError if it cannot be had.
  virtual std::optional<double> score(const Reply& reply) = 0;
};

// For every kind but `model` and `function`. Throws InputError for a bad pattern or a program that cannot be started.
std::unique_ptr<RewardRule> make_reward_rule(const config::RewardConfig& reward);

// Throws InputError for the first row that lacks a field that a rule names, or holds in it what the rule cannot
// compare. A null field passes.
void check_reward_fields(const std::vector<config::RewardConfig>& rewards, const data::SampleSet& prompts);

}  // namespace drover::train
