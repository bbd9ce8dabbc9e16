#include "train/training.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/dates.h"
#include "base/log.h"
#include "base/stop_signals.h"
#include "base/words.h"
#include "config/load.h"
#include "ops/qat_rounding.h"
#include "report/memory.h"
#include "run/axolotl_differences.h"
#include "run/data_checks.h"
#include "run/job_setup.h"
#include "run/untrainable_tokens.h"
#include "train/plan_report.h"
#include "train/publish.h"
#include "train/resume.h"
#include "train/run_folder.h"
#include "train/run_records.h"
#include "train/trainer.h"

namespace drover {
namespace {

bool prints_the_date(const Blueprint& blueprint) {
  const TextCodec* codec = blueprint.codec();
  return codec != nullptr && codec->chat && codec->chat->uses_variable("strftime_now");
}

// Settles the micro-batch size in `config`, which is the run's. A resume keeps its size if that fits, since
// another would round differently.
RunPlan settle_plan(Config& config, const PreparedRun& run, const PlanRequest& request, bool keeps_size) {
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
  if (config.has_rollouts()) config.trl.rollout_batch_size = plan.fit.choices.rollout_batch_size;
  return plan;
}

void check_not_past_the_end(const Checkpoint& checkpoint, const Config& config, int64_t steps) {
  if (checkpoint.manifest.state.step <= steps) return;
  throw InputError(config.place_of(config.max_steps ? "max_steps" : "num_epochs"),
                   fmt::format("the run has {} steps, and {} is past them", steps, checkpoint.folder.string()),
                   "Lengthen the run, or take the checkpoint's weights with `drover export`");
}

// Finds bad data before weights load. Returns the memory that it took, which depends on how the files were written.
int64_t start_stream(TrainingRows& rows, const Group& world) {
  const int64_t before = peak_memory_bytes();
  rows.of_step(1);
  return std::llround(world.max(static_cast<double>(peak_memory_bytes() - before)));
}

void require_same_run(const Job& job, const RunIdentity& identity) {
  if (job.world().size() == 1) return;
  for (const auto& [part, fingerprint] : identity.parts) {
    std::string words = part;
    std::ranges::replace(words, '_', ' ');
    if (part != "row_order") require_same(job, fingerprint, "the " + words);
  }
  require_same(job, fingerprint_of(identity.data), "the training data");
}

void check_start_of_rounding(const Config& config, int64_t steps) {
  if (config.qat.is_on() && !ops::step_rounds(config.qat, steps))
    log_warning(fmt::format("the run's {} steps end before `qat.fake_quant_after_n_steps`, so none is rounded", steps));
}

void check_profile_step(const Config& config, int64_t steps, int64_t steps_done) {
  if (config.profile_step > steps)
    throw InputError(config.place_of("profile_step"), fmt::format("`profile_step` is past the run's {} steps", steps),
                     "Lower it");
  if (config.profile_step && config.profile_step <= steps_done)
    log_note("`profile_step` has no effect, since the run resumes after it");
}

// A run that has passed the checks that need no weights.
struct PlannedRun {
  const Config& config;
  const Job& job;
  const RunFolder& folder;
  PreparedRun& run;
  TrainingRows& rows;
  const RateSchedule& rates;
  const RunPlan& plan;
  RunIdentity identity;
  const Stopwatch& clock;
};

int64_t load_and_train(PlannedRun planned, const TrainingEvents& events) {
  auto& [config, job, folder, run, rows, rates, plan, identity, clock] = planned;
  const Group& world = job.world();
  const std::optional<Checkpoint>& resumed = folder.resumed();
  const std::unique_ptr<Method> method = make_method({run, job, plan.fit, &rows, resumed ? &*resumed : nullptr});
  const LoadedModel& model = method->model();
  method->identify(identity);
  if (resumed) check_same_run(*resumed, identity, config);
  method->load();
  if (world.leads()) warn_of_untrainable_tokens(*run.blueprint, &model.initial_weights(), rows.known_samples());
  const RunState start = resumed ? announce_resume(*resumed, identity, config) : RunState();

  world.barrier();
  defer_stop_signals(world.size() == 1);
  folder.begin();
  std::optional<RunRecords> records;
  if (world.leads())
    records.emplace(config, plan, run.data, rows, resumed ? std::optional(resumed->folder) : std::nullopt);
  const auto write_files = [&](const fs::path& checkpoint) {
    job.now_doing("saving a checkpoint");
    method->write_state(checkpoint);
    if (records) records->metrics().copy_to(checkpoint, line_bytes_in_checkpoint(plan.disk.checkpoint_bytes));
    if (world.leads()) rows.save(checkpoint);
  };
  std::optional<Trainer> trainer;
  CheckpointKeeper checkpoints(config, {.manifest = {start, identity, config_to_json(config),
                                                     model.initial_weights().sources().base_type, model.export_type()},
                                        .start_is_saved = folder.holds_start(),
                                        .bytes_needed = plan.disk.checkpoint_bytes + plan.disk.export_bytes,
                                        .write_files = write_files,
                                        .writers = world,
                                        .on_saved = [&](int64_t step, const fs::path& checkpoint) {
                                          trainer->announce(events.save, step, checkpoint);
                                        }});
  trainer.emplace(Trainer::Parts{*method, run.data, rows, rates, records ? &records->metrics() : nullptr, checkpoints,
                                 clock, events},
                  start);
  const int64_t result_step = trainer->run();
  folder.end(model, result_step, trainer->state().step);
  checkpoints.remove_timed(trainer->state());

  const int64_t peak = std::llround(world.max(static_cast<double>(model.peak_memory_bytes())));
  log_info(fmt::format("Saved the {} to {} after {}, with at most {} of memory{}",
                       run.blueprint->lora() ? "adapter" : "model", config.output_dir, format_duration(clock.seconds()),
                       format_bytes(peak), world.size() > 1 ? " on a rank" : ""));
  return trainer->state().step;
}

}  // namespace

int64_t train(Config config, const Job& job, bool overwrite, const TrainingEvents& events) {
  const Stopwatch clock;
  const Group& world = job.world();
  handle_stop_signals();
  if (config.training_datasets().empty()) {
    throw InputError(config.place_of("datasets"), "there is no data to train on", "Add `datasets: [{path: FILE}]`");
  }
  settle_config(job, config);
  std::optional<hub::Upload> upload;
  if (config.hub_model_id && world.leads()) upload.emplace(*config.hub_model_id, config.place_of("hub_model_id"));
  const RunFolder folder(config, job, overwrite);
  const std::optional<Checkpoint>& resumed = folder.resumed();
  const bool keeps_micro_batch = resumed && adopt_settings(*resumed, config);

  const bool date_is_open = !config.chat_template_date;
  if (date_is_open) config.chat_template_date = world.from_leader(format_date(local_time_now()));
  PreparedRun run(config, job, Purpose::training, PreparedRun::Data::wanted, resumed ? &*resumed : nullptr);
  const Blueprint& blueprint = *run.blueprint;
  note_differences_from_axolotl(config, blueprint.description());
  if (date_is_open && !prints_the_date(blueprint)) config.chat_template_date.reset();
  TrainingRows rows(data_context(blueprint), run.data.train, resumed ? std::optional(resumed->folder) : std::nullopt);
  const RateSchedule rates(config, rows.steps());
  log_info(rows.describe());
  RunIdentity identity = identify_run(blueprint, run.data, rows);
  require_same_run(job, identity);
  if (resumed) {
    keep_tokenizer_fingerprint(*resumed, blueprint, identity);
    check_same_run(*resumed, identity, config);
    check_not_past_the_end(*resumed, config, rows.steps());
  }
  check_start_of_rounding(config, rows.steps());
  check_profile_step(config, rows.steps(), resumed ? resumed->manifest.state.step : 0);
  const int64_t stream_bytes = config.streams() && !resumed ? start_stream(rows, world) : 0;
  const RunPlan plan = settle_plan(config, run,
                                   {.has_data = true,
                                    .batches = rows.plan(),
                                    .job = &job,
                                    .stream_bytes_seen = stream_bytes,
                                    .replaces_checkpoints = true},
                                   keeps_micro_batch);
  job.set_planned_bytes(plan.fit.memory.device.total());

  int64_t last_step = 0;
  explain_gpu_exhaustion(plan, [&] {
    last_step = load_and_train({config, job, folder, run, rows, rates, plan, identity, clock}, events);
  });
  if (upload) {
    job.now_doing("uploading");
    if (world.size() == 1) handle_stop_signals();
    publish_export(*upload, config.output_dir, config_to_json(config), config.output_dir, config.hub_private_repo);
  }
  return last_step;
}

}  // namespace drover
