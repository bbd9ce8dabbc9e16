// `function`: the user's Python functions, each of which scores a whole batch as TRL would have it do.
#pragma once

#include "base/json.h"
#include "base/python.h"
#include "train/rewards/rules.h"

namespace drover::train {

// What a function sees of TRL's `trainer_state`.
struct TrainerState {
  int64_t global_step = 0;  // The steps that are done.
  int64_t max_steps = 0;
  double epoch = 0;
};

class PythonRewards {
 public:
  // Starts Python, which all the functions then share. Throws InputError at `place` if it cannot.
  explicit PythonRewards(const Place& place);

  // An object with `scores`, a finite number or null for each reply. `metrics` has the numbers of `log_metric` by name,
  // and `columns` the lists of `log_extra`. Throws RunError, with the traceback if the function raised. `first` is the
  // place of the replies in their rollout.
  Json score(const config::RewardConfig& reward, std::span<const Reply> replies, int64_t first,
             const TrainerState& state) const;

 private:
  std::shared_ptr<PythonLink> python_;
};

}  // namespace drover::train
