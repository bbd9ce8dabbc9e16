#include "train/rewards/rules.h"

#include <stdexcept>

#include "train/rewards/command_rule.h"
#include "train/rewards/field_rule.h"
#include "train/rewards/regex_rule.h"

namespace drover::train {

std::unique_ptr<RewardRule> make_reward_rule(const config::RewardConfig& reward) {
  using Kind = config::RewardConfig::Kind;
  if (reward.kind == Kind::regex) return make_regex_rule(reward);
  if (reward.kind == Kind::command) return make_command_rule(reward);
  if (FieldRule::handles(reward)) return std::make_unique<FieldRule>(reward);
  throw std::logic_error("A reward model or function is not a rule.");
}

void check_reward_fields(const std::vector<config::RewardConfig>& rewards, const data::SampleSet& prompts) {
  for (const config::RewardConfig& reward : rewards) {
    if (!FieldRule::handles(reward)) continue;
    const FieldRule rule(reward);
    bool has_any = prompts.size() == 0;
    for (int64_t index = 0; index < prompts.size(); ++index) {
      const data::Sample prompt = prompts[index];
      has_any = rule.expected_answer(prompt.record, prompt.place) || has_any;
    }
    if (reward.uses_own_answer && !has_any) {
      throw InputError(reward.place,
                       "`true` compares with each record's own answer, and the held-out records have none",
                       "Name the field that holds the answer in its place");
    }
  }
}

}  // namespace drover::train
