// The one training loop. Every rank runs it, and decides only on what all of them know.
#pragma once

#include "data/training_sequences.h"
#include "train/cadence.h"
#include "train/checkpoint_keeper.h"
#include "train/events.h"
#include "train/objectives/objective.h"
#include "train/optim/lr_schedule.h"

namespace drover::train {

class Trainer {
 public:
  struct Parts {
    Objective& objective;
    const data::PreparedData& data;
    data::TrainingSequences& sequences;
    const LrSchedule& lr_schedule;
    MetricsFile* metrics;  // Null on all ranks but the one that reports.
    CheckpointKeeper& checkpoints;
    const Stopwatch& since_launch;
    const TrainingEvents& events;
  };

  Trainer(const Parts& parts, const checkpoint::RunState& start);

  // Trains until the run ends, and returns the step whose weights are its result. After a stop signal, a step that is
  // not finite, the watchdog's alarm, or a stream's or a reward's failure, it saves and throws.
  int64_t run();
  const checkpoint::RunState& state() const { return state_; }
  // Calls one of the events, if it is set.
  template <typename Event, typename... Details>
  void announce(const Event& event, const Details&... details) {
    if (event && job_.world().any(event(details...))) is_asked_to_stop_ = true;
  }

 private:
  data::StepSequences fetch_sequences(int64_t step);
  data::StepSequences share_streamed(int64_t step);
  void take_step();
  void report(const StepMetrics& metrics);
  void watch_loss(double loss);
  std::string save_after_failure();  // Says how it went.
  int64_t run_steps();
  std::optional<double> evaluate_step();  // Returns what the best model has least of.
  void evaluate_if_due();
  void save_if_due();
  void stop_if_signalled();
  // Empty at the last step, and otherwise the reason to end early. Unset if the run goes on.
  std::optional<std::string> ending();
  int64_t finish();

  Parts parts_;
  const config::Config& config_;
  const comm::Job& job_;
  Cadence cadence_;
  checkpoint::RunState state_;
  int64_t first_step_;
  Progress progress_;
  data::SequenceSet received_;  // This rank's share of a streamed step.
  std::optional<StepMetrics> unlogged_;
  bool is_out_of_time_ = false;
  bool is_asked_to_stop_ = false;
};

}  // namespace drover::train
