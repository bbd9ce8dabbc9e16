#include "train/rewards/rules.h"

#include <fmt/format.h>

#include <map>
#include <stdexcept>

#include "config/reward_kinds.h"
#include "train/rewards/command_rule.h"
#include "train/rewards/field_rule.h"
#include "train/rewards/regex_rule.h"

namespace drover::train {
namespace {

using Kind = config::RewardConfig::Kind;

std::string key_of(Kind kind) { return config::reward_kinds.at(static_cast<size_t>(kind)); }

}  // namespace

std::unique_ptr<RewardRule> make_reward_rule(const config::RewardConfig& reward) {
  if (reward.kind == Kind::regex) return make_regex_rule(reward);
  if (reward.kind == Kind::command) return make_command_rule(reward);
  if (FieldRule::handles(reward)) return std::make_unique<FieldRule>(reward);
  throw std::logic_error("A reward model is not a rule.");
}

void check_reward_fields(const std::vector<config::RewardConfig>& rewards, const data::SampleSet& prompts) {
  std::vector<FieldRule> rules;
  for (const config::RewardConfig& reward : rewards) {
    if (FieldRule::handles(reward)) rules.emplace_back(reward);
  }
  if (rules.empty()) return;
  for (int64_t index = 0; index < prompts.size(); ++index) {
    const data::Sample prompt = prompts[index];
    for (const FieldRule& rule : rules) rule.expected_answer(prompt.record, prompt.place);
  }
}

std::vector<std::string> reward_names(const std::vector<config::RewardConfig>& rewards) {
  std::map<Kind, int> counts;
  std::vector<std::string> names;
  for (const config::RewardConfig& reward : rewards) {
    const int count = ++counts[reward.kind];
    names.push_back(count == 1 ? key_of(reward.kind) : fmt::format("{}_{}", key_of(reward.kind), count));
  }
  return names;
}

}  // namespace drover::train
