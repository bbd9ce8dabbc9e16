#include "train/checkpoint_keeper.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/disk.h"
#include "base/log.h"
#include "base/words.h"
#include "checkpoint/checkpoint_folders.h"
#include "train/cadence.h"

namespace drover::train {
namespace {

bool is_kept_as_best(const config::Config& config, const checkpoint::RunState& state, int64_t step) {
  const bool keeps_best = keeps_best_checkpoint(config);
  return keeps_best && state.best_eval_loss && step == state.best_step;
}

}  // namespace

CheckpointKeeper::CheckpointKeeper(const config::Config& config, Options options)
    : config_(config), options_(std::move(options)) {
  if (options_.start_is_saved) saved_step_ = options_.manifest.state.step;
}

fs::path CheckpointKeeper::save(const checkpoint::RunState& state, Reason reason) {
  fs::path folder = checkpoint::checkpoint_path(config_.output_dir, state.step);
  const bool leads = options_.writers.leads();
  const bool is_new = saved_step_ != state.step;
  const bool is_unasked = reason == Reason::best || reason == Reason::timer;
  if (leads && (is_new || !is_unasked))
    checkpoint::set_mark(config_.output_dir, state.step, checkpoint::Mark::temporary, is_unasked);
  if (is_new) {
    const Stopwatch clock;
    options_.manifest.state = state;
    checkpoint::save_checkpoint(config_.output_dir, options_.manifest, options_.writers, options_.write_files);
    saved_step_ = state.step;
    since_save_ = {};
    log_info(fmt::format("Saved {} in {}", folder.string(), format_duration(clock.seconds())));
  }
  if (leads && reason != Reason::failure) prune(state);
  if (is_new && options_.on_saved) options_.on_saved(state.step, folder);
  return folder;
}

void CheckpointKeeper::save_if_overdue(const checkpoint::RunState& state) {
  const comm::Group& writers = options_.writers;
  if (config_.save_strategy != config::SaveStrategy::automatic ||
      !writers.any(since_save_.seconds() >= options_.timer_seconds))
    return;
  if (!writers.any(disk_of(config_.output_dir).free_bytes < options_.bytes_needed)) {
    save(state, Reason::timer);
    return;
  }
  log_warning(fmt::format("{} has no room for a checkpoint, so none is written now", config_.output_dir));
  since_save_ = {};
}

bool CheckpointKeeper::is_temporary(int64_t step) const {
  return checkpoint::has_mark(config_.output_dir, step, checkpoint::Mark::temporary);
}

bool CheckpointKeeper::keeps_any() const {
  const auto stays = [&](int64_t step) { return !is_temporary(step); };
  return options_.writers.any(options_.writers.leads() &&
                              std::ranges::any_of(checkpoint::checkpoint_steps(config_.output_dir), stays));
}

void CheckpointKeeper::remove_timed(const checkpoint::RunState& state) const {
  if (!options_.writers.leads()) return;
  for (const int64_t step : checkpoint::checkpoint_steps(config_.output_dir)) {
    if (is_temporary(step) && !is_kept_as_best(config_, state, step))
      checkpoint::remove_checkpoint(config_.output_dir, step);
  }
}

void CheckpointKeeper::prune(const checkpoint::RunState& state) const {
  // Later steps are there after a resume from an earlier one. They stay until the run passes them.
  std::vector<int64_t> earlier;
  int64_t kept = 0;
  for (const int64_t step : checkpoint::checkpoint_steps(config_.output_dir)) {
    if (step > state.step) break;
    if (step == state.step || is_kept_as_best(config_, state, step)) {
      ++kept;
    } else if (is_temporary(step)) {
      checkpoint::remove_checkpoint(config_.output_dir, step);
    } else {
      earlier.push_back(step);
    }
  }
  if (!config_.save_total_limit) return;
  const int64_t surplus = std::min(std::ssize(earlier), kept + std::ssize(earlier) - *config_.save_total_limit);
  for (int64_t index = 0; index < surplus; ++index) checkpoint::remove_checkpoint(config_.output_dir, earlier[index]);
}

}  // namespace drover::train
