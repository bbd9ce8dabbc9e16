// api::plan
#include "api/process.h"
#include "base/log.h"
#include "data/batch_plan.h"
#include "ops/backend.h"
#include "plan/layouts.h"
#include "train/plan_report.h"

namespace drover::api {
namespace {

std::optional<OtherMachine> other_machine(const Machine& asked, const Config& config) {
  const int64_t hosts = asked.hosts.value_or(1);
  if (hosts < 1 || asked.ranks_per_host.value_or(1) < 1)
    throw InputError({}, "the machine has no rank", "Give it at least one");
  // Unless they are given, the job has the ranks that its layout takes.
  OtherMachine machine{
      .ranks_per_host = asked.ranks_per_host.value_or(divide_rounding_up(written_ranks(config), hosts)),
      .hosts = hosts,
      .host_memory = asked.host_memory_bytes};
  if (!ops::has_device(config))
    machine.device = config.device == DeviceChoice::cuda ? DeviceKind::cuda : DeviceKind::rocm;
  const bool limit_is_a_flag = config.memory_limit && config.place_of("memory_limit").line == 0;
  machine.has_these_disks =
      !machine.device && asked.ranks_per_host.value_or(1) * hosts == 1 && !machine.host_memory && !limit_is_a_flag;
  return machine.has_these_disks && machine.ranks_per_host == 1 ? std::nullopt : std::optional(machine);
}

RunPlan plan_with_data(const Config& config, PlanRequest request) {
  if (config.training_datasets().empty()) {
    throw InputError(config.place_of("datasets"), "there is no data to count steps from",
                     "Add `datasets: [{path: FILE}]`, or set `max_steps` to plan without data");
  }
  const PreparedRun run(config, Job(), Purpose::training);
  const std::optional<BatchPlan> batches =
      config.streams() ? std::nullopt : std::optional(BatchPlan(run.data.train, config));
  request.has_data = true;
  request.batches = batches ? &*batches : nullptr;
  return plan_training(run, request);
}

// With `max_steps`, data only sharpens the plan, so it is read if that is quick and works.
RunPlan make_plan(const Config& config, const PlanRequest& request) {
  if (!config.max_steps) return plan_with_data(config, request);
  constexpr int64_t quickly_read = int64_t{16} << 20;
  std::string failure;
  if (const int64_t bytes = data_file_bytes(config).value_or(0); bytes > 0 && bytes <= quickly_read) {
    try {
      return plan_with_data(config, request);
    } catch (const InputError& error) {
      failure = error.what();
    }
  }
  RunPlan plan = plan_training(PreparedRun(config, Job(), Purpose::training, PreparedRun::Data::left_out), request);
  if (!failure.empty()) log_warning("the data could not be prepared: " + failure);
  log_note("planned without the data and the tokenizer, as if every row had `sequence_len` tokens");
  if (config.saves_per_epoch && !config.save_total_limit && !config.streams()) {
    log_warning("the run is taken for one epoch. If it has more, it writes more checkpoints than are counted here");
  }
  return plan;
}

}  // namespace

Plan plan(const Settings& settings, const Machine& machine) {
  return with_public_errors([&] {
    Config config = settings.internals();
    const PlanRequest request{
        .machine = other_machine(machine, config),
        .replaces_checkpoints = config.auto_resume_from_checkpoints || config.resume_from_checkpoint.has_value()};
    if (request.machine) scale_batch_to_ranks(request.machine->ranks_per_host * request.machine->hosts, config);
    const RunPlan made = make_plan(config, request);
    return Plan{made.fits(),        made.steps,         made.fit.memory.device.total(),
                plan_as_text(made), plan_as_json(made), refusal_of(made)};
  });
}

}  // namespace drover::api
