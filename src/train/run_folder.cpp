#include "train/run_folder.h"

#include <fmt/format.h>

#include "base/log.h"
#include "checkpoint/checkpoint_folders.h"
#include "checkpoint/staging.h"
#include "config/load.h"
#include "train/output_dir.h"
#include "train/report/metrics.h"
#include "train/resume.h"
#include "train/setup/job_setup.h"

namespace drover::train {

RunFolder::RunFolder(const config::Config& config, const comm::Job& job, bool overwrite)
    : config_(config), job_(job), folder_(config.output_dir) {
  if (config.offload_dir) check_writable(*config.offload_dir, config.place_of("offload_dir"));
  if (job.world().leads()) {
    check_output_folder(config, folder_);
    lock_.emplace(folder_, config.place_of("output_dir"));
  }
  require_shared_output_dir(job, config);
  job.now_doing("looking for a checkpoint");
  resumed_ = find_checkpoint_to_resume(config, job.world());
  continues_here_ = resumed_ && is_in_output_dir(*resumed_, config);
  if (job.world().leads()) check_may_write(overwrite);
}

void RunFolder::check_may_write(bool overwrite) const {
  const bool resumes_itself = config_.auto_resume_from_checkpoints && !config_.resume_from_checkpoint;
  if (continues_here_ && overwrite && resumes_itself) {
    log_note("the run is resumed despite --overwrite. To start afresh, add --no-auto-resume-from-checkpoints");
  }
  if (continues_here_ || overwrite || (resumes_itself && holds_only_records(folder_))) return;
  check_holds_no_run(folder_, config_.place_of("output_dir"));
}

bool RunFolder::holds_start() const {
  std::error_code absent;
  return job_.world().any(
      job_.world().leads() && resumed_ &&
      fs::equivalent(resumed_->folder, checkpoint::checkpoint_path(folder_, resumed_->manifest.state.step), absent));
}

void RunFolder::begin() const {
  if (!job_.world().leads()) return;
  checkpoint::remove_leftovers(folder_);
  for (const int64_t step : checkpoint::checkpoint_steps(folder_)) {
    if (!continues_here_) {
      checkpoint::remove_checkpoint(folder_, step);
    } else if (config_.resume_from_checkpoint && step >= resumed_->manifest.state.step) {
      checkpoint::set_mark(folder_, step, checkpoint::Mark::abandoned, step > resumed_->manifest.state.step);
    }
  }
  std::set<std::string> written = checkpoint::written_files(folder_);
  if (!continues_here_ && written.erase(checkpoint::completions_file_name) > 0)
    fs::remove(folder_ / checkpoint::completions_file_name);
  set_earlier_records_aside(folder_);
  written.insert({checkpoint::settings_file_name, checkpoint::summary_file_name, checkpoint::metrics_file_name,
                  checkpoint::report_file_name});
  if (config_.writes_completions()) written.insert(checkpoint::completions_file_name);
  checkpoint::list_written_files(folder_, written);
  // The settings repeat the run from its start, so they name no checkpoint.
  config::Config settings = config_;
  settings.resume_from_checkpoint.reset();
  write_file(folder_ / checkpoint::settings_file_name, config::config_to_yaml(settings));
}

// A step from before a resume has its checkpoint beside the one that was resumed.
bool RunFolder::export_earlier(int64_t step, checkpoint::FloatType type) const {
  const bool is_elsewhere = resumed_ && !continues_here_ && step < resumed_->manifest.state.step;
  try {
    checkpoint::export_checkpoint(checkpoint::open_checkpoint(checkpoint::checkpoint_path(
                                      is_elsewhere ? resumed_->folder / ".." : folder_, step)),
                                  type, folder_);
  } catch (const checkpoint::DamagedCheckpoint& damage) {
    log_warning(fmt::format("the export is that of the last step and not the best, since {}", damage.finding()));
    return false;
  }
  log_info(
      fmt::format("The export is that of step {}, which had the {}", step,
                  config_.metric_for_best_model ? "best " + *config_.metric_for_best_model : "lowest evaluation loss"));
  return true;
}

void RunFolder::end(const LoadedModel& model, int64_t result_step, int64_t last_step) const {
  const comm::Group& world = job_.world();
  if (result_step == last_step || !world.any(world.leads() && export_earlier(result_step, model.export_type()))) {
    model.export_to(folder_);
  }
  if (!world.leads()) return;
  remove_earlier_records(folder_);
  if (holds_weights(folder_ / merged_folder_name)) {
    log_warning(fmt::format("{} is from an earlier run", (folder_ / merged_folder_name).string()));
  }
}

}  // namespace drover::train
