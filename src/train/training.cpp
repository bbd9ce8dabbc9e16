#include "train/training.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/dates.h"
#include "base/log.h"
#include "base/stop_signals.h"
#include "base/words.h"
#include "config/load.h"
#include "model/layers/qat.h"
#include "train/plan_report.h"
#include "train/publish.h"
#include "train/report/memory.h"
#include "train/resume.h"
#include "train/run_folder.h"
#include "train/run_records.h"
#include "train/setup/axolotl_differences.h"
#include "train/setup/data_checks.h"
#include "train/setup/job_setup.h"
#include "train/setup/untrainable_tokens.h"
#include "train/step/images.h"
#include "train/trainer.h"

namespace drover::train {
namespace {

bool prints_the_date(const checkpoint::ModelSource& source) {
  const data::TextCodec* codec = source.codec();
  return codec != nullptr && codec->chat && codec->chat->uses_variable("strftime_now");
}

// Settles the micro-batch size in `config`, which is the run's. A resume keeps its size if that fits, since
// another would round differently.
RunPlan settle_plan(config::Config& config, const PreparedRun& run, const PlanRequest& request, bool keeps_size) {
  if (keeps_size) config.micro_batch_is_open = false;
  RunPlan plan = plan_training(run, request);
  if (!plan.fits() && keeps_size) {
    config.micro_batch_is_open = true;
    plan = plan_training(run, request);
  }
  require_fit(plan);
  log_plan(plan);
  config.micro_batch_is_open = false;
  config.set_micro_batch_size(plan.fit.choices.micro_batch_size);
  if (config.has_rollouts()) {
    config.trl.rollout_batch_size = plan.fit.choices.rollout_batch_size;
    config.trl.merge_lora = plan.fit.choices.merges_lora ? config::Toggle::on : config::Toggle::off;
  }
  return plan;
}

void check_not_past_the_end(const checkpoint::Checkpoint& checkpoint, const config::Config& config, int64_t steps) {
  if (checkpoint.manifest.state.step <= steps) return;
  throw InputError(config.place_of(config.max_steps ? "max_steps" : "num_epochs"),
                   fmt::format("the run has {} steps, and {} is past them", steps, checkpoint.folder.string()),
                   "Lengthen the run, or take the checkpoint's weights with `drover export`");
}

// Finds bad data before weights load. Returns the memory that it took, which depends on how the files were written.
int64_t start_stream(data::TrainingSequences& sequences, const comm::Group& world) {
  const int64_t before = peak_memory_bytes();
  if (world.leads()) sequences.of_step(1);
  return std::llround(world.max(static_cast<double>(peak_memory_bytes() - before)));
}

void require_same_run(const comm::Job& job, const checkpoint::RunIdentity& identity) {
  if (job.world().size() == 1) return;
  for (const auto& [part, fingerprint] : identity.parts) {
    std::string words = part;
    std::ranges::replace(words, '_', ' ');
    if (part != "row_order") require_same(job, fingerprint, "the " + words);
  }
  require_same(job, fingerprint_of(identity.data), "the training data");
}

void check_start_of_qat(const config::Config& config, int64_t steps) {
  if (config.qat.is_on() && !model::Qat(config.qat).in_step(steps).is_on())
    log_warning(fmt::format(
        "the run's {} steps end before `qat.fake_quant_after_n_steps`, so fake quantisation never starts", steps));
}

void check_profile_step(const config::Config& config, int64_t steps, int64_t steps_done) {
  if (config.profile_step > steps)
    throw InputError(config.place_of("profile_step"), fmt::format("`profile_step` is past the run's {} steps", steps),
                     "Lower it");
  if (config.profile_step && config.profile_step <= steps_done)
    log_note("`profile_step` has no effect, since the run resumes after it");
}

// A run that has passed the checks that need no weights.
struct PlannedRun {
  const config::Config& config;
  const comm::Job& job;
  const RunFolder& folder;
  PreparedRun& run;
  data::TrainingSequences& sequences;
  const LrSchedule& lr_schedule;
  const RunPlan& plan;
  checkpoint::RunIdentity identity;
  const Stopwatch& clock;
};

int64_t load_and_train(PlannedRun planned, const TrainingEvents& events) {
  auto& [config, job, folder, run, sequences, lr_schedule, plan, identity, clock] = planned;
  const comm::Group& world = job.world();
  const std::optional<checkpoint::Checkpoint>& resumed = folder.resumed();
  const std::unique_ptr<data::FeatureCache> features =
      make_feature_cache(run, sequences, has_reference(config), world, plan.disk.total());
  const std::unique_ptr<Objective> objective =
      make_objective({run, job, plan.fit, &sequences, resumed ? &*resumed : nullptr, nullptr, features.get()});
  const LoadedModel& model = objective->model();
  objective->identify(identity);
  if (resumed) check_same_run(*resumed, identity, config);
  objective->load();
  if (world.leads()) warn_of_untrainable_tokens(*run.source, &model.initial_weights(), sequences.known_samples());
  const checkpoint::RunState start = resumed ? announce_resume(*resumed, identity, config) : checkpoint::RunState();

  world.barrier();
  defer_stop_signals(world.size() == 1);
  folder.begin();
  std::optional<RunRecords> records;
  if (world.leads())
    records.emplace(config, plan, run.data, sequences, resumed ? std::optional(resumed->folder) : std::nullopt);
  const auto write_files = [&](const fs::path& checkpoint) {
    job.now_doing("saving a checkpoint");
    objective->write_state(checkpoint);
    if (records) records->metrics().copy_to(checkpoint, line_bytes_in_checkpoint(plan.disk.checkpoint_bytes));
    if (world.leads()) sequences.save(checkpoint);
  };
  std::optional<Trainer> trainer;
  CheckpointKeeper checkpoints(config, {.manifest = {start, identity, config::config_to_json(config),
                                                     model.initial_weights().sources().base_type, model.export_type()},
                                        .start_is_saved = folder.holds_start(),
                                        .bytes_needed = plan.disk.checkpoint_bytes + plan.disk.export_bytes,
                                        .write_files = write_files,
                                        .writers = world,
                                        .on_saved = [&](int64_t step, const fs::path& checkpoint) {
                                          trainer->announce(events.save, step, checkpoint);
                                        }});
  trainer.emplace(Trainer::Parts{*objective, run.data, sequences, lr_schedule, records ? &records->metrics() : nullptr,
                                 checkpoints, clock, events},
                  start);
  const int64_t result_step = trainer->run();
  folder.end(model, result_step, trainer->state().step);
  checkpoints.remove_timed(trainer->state());

  const int64_t peak = std::llround(world.max(static_cast<double>(model.peak_memory_bytes())));
  log_info(fmt::format("Saved the {} to {} after {}, with at most {} of memory{}",
                       run.source->lora() ? "adapter" : "model", config.output_dir, format_duration(clock.seconds()),
                       format_bytes(peak), world.size() > 1 ? " on a rank" : ""));
  return trainer->state().step;
}

}  // namespace

int64_t train(config::Config config, const comm::Job& job, bool overwrite, const TrainingEvents& events) {
  const Stopwatch clock;
  const comm::Group& world = job.world();
  handle_stop_signals();
  if (config.training_datasets().empty()) {
    throw InputError(config.place_of("datasets"), "there is no data to train on", "Add `datasets: [{path: FILE}]`");
  }
  settle_config(job, config);
  std::optional<hub::Upload> upload;
  if (config.hub_model_id && world.leads()) upload.emplace(*config.hub_model_id, config.place_of("hub_model_id"));
  const RunFolder folder(config, job, overwrite);
  const std::optional<checkpoint::Checkpoint>& resumed = folder.resumed();
  const bool keeps_micro_batch = resumed && adopt_settings(*resumed, config);

  const bool date_is_open = !config.chat_template_date;
  if (date_is_open) config.chat_template_date = world.from_leader(format_date(local_time_now()));
  PreparedRun run(config, job, data::Purpose::training, PreparedRun::Data::wanted, resumed ? &*resumed : nullptr);
  const checkpoint::ModelSource& source = *run.source;
  note_differences_from_axolotl(config, source.spec());
  if (date_is_open && !prints_the_date(source)) config.chat_template_date.reset();
  data::TrainingSequences sequences(data_context(source), run.data.train,
                                    resumed ? std::optional(resumed->folder) : std::nullopt);
  const LrSchedule lr_schedule(config, sequences.steps());
  log_info(sequences.describe());
  checkpoint::RunIdentity identity = identify_run(source, run.data, sequences);
  require_same_run(job, identity);
  if (resumed) {
    keep_tokenizer_fingerprint(*resumed, source, identity);
    check_same_run(*resumed, identity, config);
    check_not_past_the_end(*resumed, config, sequences.steps());
  }
  check_start_of_qat(config, sequences.steps());
  check_profile_step(config, sequences.steps(), resumed ? resumed->manifest.state.step : 0);
  const int64_t stream_bytes = config.streams() && !resumed ? start_stream(sequences, world) : 0;
  const RunPlan plan = settle_plan(config, run,
                                   {.has_data = true,
                                    .batches = sequences.plan(),
                                    .job = &job,
                                    .stream_bytes_seen = stream_bytes,
                                    .replaces_checkpoints = true},
                                   keeps_micro_batch);
  job.set_planned_bytes(plan.fit.memory.device.total());

  int64_t last_step = 0;
  explain_gpu_exhaustion(plan, [&] {
    last_step = load_and_train({config, job, folder, run, sequences, lr_schedule, plan, identity, clock}, events);
  });
  if (upload) {
    job.now_doing("uploading");
    if (world.size() == 1) handle_stop_signals();
    publish_export(*upload, config.output_dir, config::config_to_json(config), config.output_dir,
                   config.hub_private_repo);
  }
  return last_step;
}

}  // namespace drover::train
