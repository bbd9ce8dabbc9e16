// `exact_match` and `last_number`: 1 where the completion and a field of the row, or its own reply, hold the same
// answer.
#pragma once

#include "train/rewards/rules.h"

namespace drover::train {

class FieldRule : public RewardRule {
 public:
  static bool handles(const config::RewardConfig& reward);

  explicit FieldRule(config::RewardConfig reward) : reward_(std::move(reward)) {}

  std::optional<double> score(const Reply& reply) override;
  // Both are unset for a null field. They throw InputError if it is missing, and the second if it holds no answer.
  std::optional<std::string> expected_text(std::string_view record, const Place& row) const;
  std::optional<std::string> expected_answer(std::string_view record, const Place& row) const;

 private:
  std::optional<std::string> answer_in(std::string_view text) const;

  config::RewardConfig reward_;
};

}  // namespace drover::train
