#include "train/run_plan.h"

#include <algorithm>
#include <cmath>

#include "base/disk.h"
#include "base/free_memory.h"
#include "checkpoint/checkpoint_folders.h"
#include "data/data_files.h"
#include "train/cadence.h"
#include "train/loaded_model.h"

namespace drover {
namespace {

// Measured with byte-level BPE. A plan that left the tokenizer out takes it to be of the model's size.
int64_t tokenizer_bytes(const Blueprint& blueprint) {
  constexpr int64_t for_each_token = 500;
  return for_each_token * blueprint.description().vocabulary;
}

int64_t sample_bytes(const SampleSet& samples) {
  constexpr int64_t for_each_token = 8;    // Its id and label.
  constexpr int64_t for_each_sample = 88;  // Its start and place, and a row.
  return for_each_token * samples.tokens() + for_each_sample * samples.size();
}

int64_t least(const Group& world, int64_t bytes) {
  constexpr int64_t exact = int64_t{1} << 52;
  return -std::llround(world.max(-static_cast<double>(std::min(bytes, exact))));
}

void describe_other_machine(const Config& config, const OtherMachine& other, RunPlan& plan) {
  Machine& machine = plan.machine;
  machine.device = other.device;
  machine.hosts = other.hosts;
  machine.ranks_per_host = other.ranks_per_host;
  machine.ranks = other.hosts * other.ranks_per_host;
  machine.host_memory = other.host_memory;
  machine.fast_bf16 = machine.fast_bf16 || other.device != DeviceKind::cpu;
  if (!config.threads) machine.threads = std::max<int64_t>(1, machine.threads / other.ranks_per_host);
  plan.memory_source = "allowed by --host-memory-limit";
}

// Where hosts differ, the plan is for the worst of each.
void describe_job(const Config& config, const Job& job, Machine& machine) {
  const Group& world = job.world();
  machine.ranks = world.size();
  machine.hosts = std::llround(world.sum({job.host().leads() ? 1.0 : 0.0}).front());
  machine.ranks_per_host = -least(world, -job.host().size());
  machine.threads = -least(world, -machine.threads);
  machine.fast_bf16 = !world.any(!machine.fast_bf16);
  machine.offload_dir_is_memory = world.any(disk_of(offload_folder(config)).is_memory);
}

void measure_free_memory(const Job& job, RunPlan& plan) {
  const std::optional<FreeMemory> free = free_memory(job.host().size());
  if (job.world().any(!free)) return;
  // The rest is for page tables, for files on their way to disk, and for the plan's own error.
  plan.machine.host_memory = least(job.world(), free->bytes / 20 * 19);
  plan.memory_source = free->source;
}

int64_t bytes_of_checkpoints(const fs::path& output_dir) {
  int64_t bytes = 0;
  std::error_code ignored;
  for (const int64_t step : checkpoint_steps(output_dir)) {
    for (const fs::directory_entry& file : fs::directory_iterator(checkpoint_path(output_dir, step), ignored)) {
      if (file.is_regular_file(ignored)) bytes += static_cast<int64_t>(file.file_size());
    }
  }
  return bytes;
}

DiskPlan plan_disk(const Blueprint& blueprint, const Cadence& cadence) {
  const Config& config = blueprint.config();
  const ParameterTable& table = blueprint.table();
  const int64_t element_bytes = bytes_per_element(export_type(blueprint, std::nullopt));
  constexpr int64_t text_bytes_per_token = 80;
  DiskPlan disk{.export_bytes = text_bytes_per_token * blueprint.description().vocabulary};
  disk.checkpoint_bytes = disk.export_bytes + 4 * optimizer_slots(config.optimizer) * table.count_elements(true);
  for (const auto& [name, id] : exported_parameters(blueprint, result_kind(blueprint))) {
    disk.export_bytes += element_bytes * table[id].size();
    disk.checkpoint_bytes += (table[id].trainable ? 4 : element_bytes) * table[id].size();
  }

  // A checkpoint goes only once the one that replaces it is whole.
  const bool keeps_best = keeps_best_checkpoint(config);
  const bool saves_at_end =
      config.training_time || (config.auto_resume_from_checkpoints && config.save_strategy != SaveStrategy::no);
  disk.checkpoints = std::max<int64_t>(cadence.count_saves(), saves_at_end ? 1 : 0) + (keeps_best ? 2 : 0);
  if (config.save_total_limit) {
    disk.checkpoints = std::min(disk.checkpoints, std::max<int64_t>(*config.save_total_limit, keeps_best ? 2 : 1) + 1);
  }
  disk.checkpoints = std::min(disk.checkpoints, (int64_t{1} << 60) / disk.checkpoint_bytes);
  if (config.save_strategy == SaveStrategy::automatic)
    disk.optional_checkpoints = std::max<int64_t>(0, 2 - disk.checkpoints);
  return disk;
}

void measure_disks(const Config& config, const Group& world, bool replaces_checkpoints, RunPlan& plan) {
  const Disk output = disk_of(config.output_dir);
  const Disk offload = disk_of(offload_folder(config));
  const int64_t reusable = replaces_checkpoints ? bytes_of_checkpoints(config.output_dir) : 0;
  plan.disk.free_bytes =
      least(world, std::min(output.free_bytes, int64_t{1} << 62) + std::min(reusable, plan.disk.required()));
  const int64_t spare = output.id == offload.id ? (*plan.disk.free_bytes - plan.disk.required()) / plan.machine.hosts
                                                : offload.free_bytes;
  // Where the results alone are too large, that is what gets reported.
  plan.machine.offload_disk = least(world, plan.disk.fits() ? std::min(spare, offload.free_bytes) : offload.free_bytes);
}

RunPlan start_plan(const Blueprint& blueprint, const Job& job, const std::optional<OtherMachine>& other) {
  const Config& config = blueprint.config();
  RunPlan plan{{.config = config,
                .model = blueprint.description(),
                .table = blueprint.table(),
                .rules = match_partition_rules(config.partition_rules, blueprint.table()),
                .data_bytes = tokenizer_bytes(blueprint)},
               ops::local_machine(config)};
  Machine& machine = plan.machine;
  machine.rank_memory = config.memory_limit;
  other ? describe_other_machine(config, *other, plan) : describe_job(config, job, machine);
  if (machine.device == DeviceKind::cpu && !machine.rank_memory && !machine.host_memory) measure_free_memory(job, plan);
  return plan;
}

BatchOptions batch_options(const RunPlan& plan) {
  const Config& config = plan.work.config;
  return {micro_batch_sizes(config.global_batch_size, plan.machine.ranks, config.micro_batch_size),
          plan.work.model.vocabulary, plan.machine.ranks > 1};
}

}  // namespace

int64_t data_file_bytes(const Config& config) {
  int64_t bytes = 0;
  for (const auto* datasets : {&config.datasets, &config.test_datasets}) {
    for (const DatasetConfig& dataset : *datasets) {
      try {
        for (const DataFile& file : find_data_files(dataset)) bytes += static_cast<int64_t>(fs::file_size(file.path));
      } catch (const InputError&) {
        continue;
      }
    }
  }
  return bytes;
}

RunPlan plan_training(const Blueprint& blueprint, const PlanRequest& request) {
  const Config& config = blueprint.config();
  const Job alone;
  const Job& job = request.job != nullptr ? *request.job : alone;
  RunPlan plan = start_plan(blueprint, job, request.machine);
  Workload& work = plan.work;
  const BatchOptions options = batch_options(plan);
  if (const PreparedData* data = request.data) {
    work.training = training_shapes(data->train, *request.batches, options);
    if (data->evaluation.size() > 0) {
      work.evaluation = evaluation_shapes(data->evaluation, evaluation_rows(data->evaluation, config), options);
    }
    work.data_bytes += sample_bytes(data->train) + sample_bytes(data->evaluation);
    plan.steps = request.batches->steps();
  } else {
    work.training = full_row_shapes(config.sequence_len, options);
    work.data_bytes += 2 * data_file_bytes(config);  // A token takes 8 bytes, and about 4 as text.
    plan.steps = config.max_steps.value();
  }
  const int64_t steps_per_epoch = request.batches != nullptr ? request.batches->steps_per_epoch() : plan.steps;
  plan.disk = plan_disk(blueprint, Cadence(config, plan.steps, steps_per_epoch));
  if (!request.machine || request.machine->has_these_disks)
    measure_disks(config, job.world(), request.replaces_checkpoints, plan);
  plan.fit = fit_run(work, plan.machine);
  return plan;
}

RunPlan plan_evaluation(const Blueprint& blueprint, const SampleSet& samples, const Job& job) {
  const Config& config = blueprint.config();
  RunPlan plan = start_plan(blueprint, job, std::nullopt);
  plan.work.evaluation = evaluation_shapes(samples, evaluation_rows(samples, config), batch_options(plan));
  plan.work.data_bytes += sample_bytes(samples);
  measure_disks(config, job.world(), false, plan);
  plan.fit = fit_run(plan.work, plan.machine);
  return plan;
}

}  // namespace drover
