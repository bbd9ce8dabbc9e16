// api::plan
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "api/process.h"
#include "backend/backend.h"
#include "base/log.h"
#include "data/batch_plan.h"
#include "plan/layouts.h"
#include "train/plan_report.h"

namespace drover::api {
namespace {

const backend::GpuModel& gpu_named(const std::string& name, const config::Config& config) {
  std::string lower = name;
  std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const auto* const gpu = std::ranges::find(backend::gpu_models, lower, &backend::GpuModel::name);
  if (gpu == backend::gpu_models.end()) {
    std::vector<std::string_view> names;
    std::ranges::transform(backend::gpu_models, std::back_inserter(names), &backend::GpuModel::name);
    throw InputError({"--gpu"}, fmt::format("{:?} is not a known GPU", name),
                     fmt::format("Use one of {}, or use --device with --memory-limit", fmt::join(names, ", ")));
  }
  const config::DeviceChoice own =
      gpu->kind == backend::DeviceKind::cuda ? config::DeviceChoice::cuda : config::DeviceChoice::rocm;
  const auto refuse_if = [&](bool is_wrong, const char* key, const char* remedy) {
    if (is_wrong)
      throw InputError(config.place_of(key), fmt::format("this setting of `{}` does not suit the {}", key, gpu->name),
                       remedy);
  };
  refuse_if(config.device != config::DeviceChoice::automatic && config.device != own, "device", "Use `device: auto`");
  refuse_if(config.bf16 == config::Toggle::on && !gpu->has_bf16, "bf16", "Use `fp16: true` in its place");
  refuse_if(config.fp8 && !gpu->has_fp8, "fp8", "Remove it");
  return *gpu;
}

std::optional<train::OtherMachine> other_machine(const Machine& asked, const config::Config& config) {
  const int64_t hosts = asked.hosts.value_or(1);
  if (hosts < 1 || asked.ranks_per_host.value_or(1) < 1)
    throw InputError({}, "the machine has no rank", "Give it at least one");
  // Unless they are given, the job has the ranks that its layout takes.
  train::OtherMachine machine{
      .ranks_per_host = asked.ranks_per_host.value_or(divide_rounding_up(plan::written_ranks(config), hosts)),
      .hosts = hosts,
      .host_memory = asked.host_memory_bytes};
  if (asked.gpu) {
    machine.gpu = &gpu_named(*asked.gpu, config);
    machine.device = machine.gpu->kind;
  } else if (!backend::has_device(config)) {
    machine.device =
        config.device == config::DeviceChoice::cuda ? backend::DeviceKind::cuda : backend::DeviceKind::rocm;
  }
  const bool limit_is_a_flag = config.memory_limit && config.place_of("memory_limit").line == 0;
  machine.has_these_disks =
      !machine.device && asked.ranks_per_host.value_or(1) * hosts == 1 && !machine.host_memory && !limit_is_a_flag;
  return machine.has_these_disks && machine.ranks_per_host == 1 ? std::nullopt : std::optional(machine);
}

train::RunPlan plan_with_data(const config::Config& config, train::PlanRequest request) {
  if (config.training_datasets().empty()) {
    throw InputError(config.place_of("datasets"), "there is no data to count steps from",
                     "Add `datasets: [{path: FILE}]`, or set `max_steps` to plan without data");
  }
  const train::PreparedRun run(config, comm::Job(), data::Purpose::training);
  const std::optional<data::BatchPlan> batches =
      config.streams() ? std::nullopt : std::optional(data::BatchPlan(run.data.train, config));
  request.has_data = true;
  request.batches = batches ? &*batches : nullptr;
  return train::plan_training(run, request);
}

// With `max_steps`, data only sharpens the plan, so it is read if that is quick and works.
train::RunPlan make_plan(const config::Config& config, const train::PlanRequest& request) {
  if (!config.max_steps) return plan_with_data(config, request);
  constexpr int64_t quickly_read = int64_t{16} << 20;
  std::string failure;
  if (const int64_t bytes = train::data_file_bytes(config).value_or(0); bytes > 0 && bytes <= quickly_read) {
    try {
      return plan_with_data(config, request);
    } catch (const InputError& error) {
      failure = error.what();
    }
  }
  train::RunPlan plan = train::plan_training(
      train::PreparedRun(config, comm::Job(), data::Purpose::training, train::PreparedRun::Data::left_out), request);
  if (!failure.empty()) log_warning("the data could not be prepared: " + failure);
  log_note("planned without the data and the tokenizer, as if every sequence had `sequence_len` tokens");
  if (config.saves_per_epoch && !config.save_total_limit && !config.streams()) {
    log_warning("the plan assumes one epoch. If the run has more, it writes more checkpoints than are counted here");
  }
  return plan;
}

}  // namespace

Plan plan(const Settings& settings, const Machine& machine) {
  return with_public_errors([&] {
    config::Config config = settings.internals();
    const train::PlanRequest request{
        .machine = other_machine(machine, config),
        .replaces_checkpoints = config.auto_resume_from_checkpoints || config.resume_from_checkpoint.has_value()};
    if (request.machine) plan::scale_batch_to_ranks(request.machine->ranks_per_host * request.machine->hosts, config);
    train::RunPlan made = make_plan(config, request);
    made.estimate = train::estimate_step(made);
    return Plan{made.fits(),
                made.steps,
                made.fit.memory.device.total(),
                train::plan_as_text(made),
                train::plan_as_json(made),
                train::refusal_of(made),
                made.estimate->flops,
                made.estimate->seconds};
  });
}

}  // namespace drover::api
