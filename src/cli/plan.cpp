// drover plan
#include <iostream>

#include "base/log.h"
#include "cli/settings.h"
#include "cli/verbs.h"
#include "config/amounts.h"
#include "data/batch_plan.h"
#include "ops/backend.h"
#include "plan/layouts.h"
#include "run/data_checks.h"
#include "train/plan_report.h"

namespace drover::cli {
namespace {

std::optional<OtherMachine> other_machine(const Arguments& arguments, const Config& config) {
  // Without --nproc, the job has the ranks that its layout takes.
  const int64_t hosts = arguments.nnodes.value_or(1);
  OtherMachine machine{.ranks_per_host = arguments.nproc.value_or(divide_rounding_up(written_ranks(config), hosts)),
                       .hosts = hosts};
  if (!ops::has_device(config))
    machine.device = config.device == DeviceChoice::cuda ? DeviceKind::cuda : DeviceKind::rocm;
  if (const std::optional<std::string>& limit = arguments.host_memory_limit) {
    machine.host_memory = config::parse_bytes(*limit);
    if (!machine.host_memory) {
      throw InputError({"--host-memory-limit"}, "the value is not a size", "Write a size, such as `512GiB`");
    }
  }
  const bool limit_is_a_flag = config.memory_limit && config.place_of("memory_limit").line == 0;
  machine.has_these_disks =
      !machine.device && arguments.nproc.value_or(1) * hosts == 1 && !machine.host_memory && !limit_is_a_flag;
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

void run_plan(const Arguments& arguments) {
  std::vector<std::string> keys = arguments.keys;
  if (arguments.device) keys.push_back("--device=" + *arguments.device);
  Config config = load_settings(arguments.target, keys);
  const PlanRequest request{
      .machine = other_machine(arguments, config),
      .replaces_checkpoints = config.auto_resume_from_checkpoints || config.resume_from_checkpoint.has_value()};
  if (request.machine) scale_batch_to_ranks(request.machine->ranks_per_host * request.machine->hosts, config);
  const RunPlan plan = make_plan(config, request);
  std::cout << (arguments.json ? plan_as_json(plan) : plan_as_text(plan)) << std::flush;
  require_fit(plan);
}

}  // namespace drover::cli
