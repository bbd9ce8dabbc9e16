#include "train/run_plan.h"

#include <algorithm>
#include <cmath>

#include "base/disk.h"
#include "base/free_memory.h"
#include "base/mapped_file.h"
#include "checkpoint/checkpoint_folders.h"
#include "data/batch_plan.h"
#include "data/files/data_files.h"
#include "data/stream_plan.h"
#include "device/gpu.h"
#include "plan/optimizer_state.h"
#include "report/line_file.h"
#include "run/loaded_model.h"
#include "train/cadence.h"

namespace drover {
namespace {

// Measured with byte-level BPE. A plan that left the tokenizer out takes it to be of the model's size.
int64_t tokenizer_bytes(const Blueprint& blueprint) {
  constexpr int64_t for_each_token = 500;
  return for_each_token * blueprint.description().vocabulary;
}

int64_t sample_bytes(const SampleSet& samples) {
  constexpr int64_t for_each_row = 80;
  return samples.resident_bytes() + for_each_row * samples.size();
}

int64_t least(const Group& world, int64_t bytes) {
  constexpr int64_t exact = int64_t{1} << 52;
  return -std::llround(world.max(-static_cast<double>(std::min(bytes, exact))));
}

void describe_other_machine(const Config& config, const OtherMachine& other, RunPlan& plan) {
  Machine& machine = plan.machine;
  machine.device = other.device.value_or(machine.device);
  machine.hosts = other.hosts;
  machine.ranks_per_host = other.ranks_per_host;
  machine.ranks = other.hosts * other.ranks_per_host;
  machine.host_memory = other.host_memory;
  machine.fast_bf16 = machine.fast_bf16 || machine.device != DeviceKind::cpu;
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
  machine.generates_bf16_code = world.any(machine.generates_bf16_code);
  machine.offload_dir_is_memory = world.any(disk_of(offload_folder(config)).is_memory);
}

void measure_free_memory(const Job& job, RunPlan& plan) {
  const std::optional<FreeMemory> free = free_memory(job.host().size());
  if (job.world().any(!free)) return;
  // The rest is for page tables, for files on their way to disk, and for the plan's own error.
  plan.machine.host_memory = least(job.world(), free->bytes / 20 * 19);
  plan.memory_source = free->source;
}

// The plan counts the context, which has been made by now.
int64_t usable_gpu_memory() {
  const GpuMemory memory = gpu_runtime()->memory();
  return std::min(memory.total, memory.free + memory.reserved + gpu_allowance::context / 4);
}

int64_t bytes_of_checkpoints(const fs::path& output_dir) {
  int64_t bytes = 0;
  std::error_code ignored;
  for (const int64_t step : checkpoint_steps(output_dir)) {
    for (const fs::directory_entry& file :
         fs::recursive_directory_iterator(checkpoint_path(output_dir, step), ignored)) {
      if (file.is_regular_file(ignored)) bytes += static_cast<int64_t>(file.file_size());
    }
  }
  return bytes;
}

// An export, and what it takes in a checkpoint with the optimizer's state.
DiskPlan plan_files(const Blueprint& blueprint) {
  const ParameterTable& table = blueprint.table();
  const int64_t element_bytes = bytes_per_element(export_type(blueprint, std::nullopt));
  constexpr int64_t text_bytes_per_token = 80;
  DiskPlan disk{.export_bytes = text_bytes_per_token * blueprint.description().vocabulary};
  constexpr int64_t manifest_bytes = 16 << 10, header_bytes_per_row = 400;
  disk.checkpoint_bytes = disk.export_bytes + manifest_bytes + header_bytes_per_row * table.size();
  for (const Parameter& row : table.rows())
    disk.checkpoint_bytes += row.trainable ? state_bytes_per_row(blueprint.config().optimizer, row) * row.shape[0] : 0;
  for (const auto& [name, id] : exported_parameters(blueprint, result_kind(blueprint))) {
    disk.export_bytes += element_bytes * table[id].size();
    disk.checkpoint_bytes += (table[id].trainable ? 4 : element_bytes) * table[id].size();
  }
  return disk;
}

DiskPlan plan_disk(const PreparedRun& run, const Cadence& cadence, const StreamPlan& stream) {
  const Config& config = run.blueprint->config();
  DiskPlan disk = plan_files(*run.blueprint);
  disk.checkpoint_bytes += stream.kept_bytes;
  for (const Companion& companion : run.companions)
    disk.checkpoint_bytes += companion.is_trained() ? plan_files(*companion.blueprint).checkpoint_bytes : 0;
  disk.checkpoint_bytes += (config.has_rollouts() ? 2 : 1) * line_bytes_in_checkpoint(disk.checkpoint_bytes);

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

RunPlan start_plan(const PreparedRun& run, const Job& job, const std::optional<OtherMachine>& other) {
  const Blueprint& blueprint = *run.blueprint;
  const Config& config = blueprint.config();
  RunPlan plan{{.config = config,
                .model = blueprint.description(),
                .table = blueprint.table(),
                .rules = match_partition_rules(config.partition_rules, blueprint.table()),
                .data_bytes = tokenizer_bytes(blueprint)},
               other && other->device ? ops::local_cpu(config) : ops::local_machine(config)};
  for (const Companion& companion : run.companions) {
    const Blueprint& other_model = *companion.blueprint;
    plan.work.companions.push_back({companion.name(), other_model.description(), other_model.table(),
                                    match_partition_rules(companion.config.partition_rules, other_model.table()),
                                    companion.is_trained(), companion.lender});
    plan.work.data_bytes += tokenizer_bytes(other_model) / 2;  // The rest is for reading it, and is used again.
  }
  if (config.has_rollouts()) plan.work.longest_prompt = longest_sample(run.data);
  Machine& machine = plan.machine;
  machine.rank_memory = config.memory_limit;
  other ? describe_other_machine(config, *other, plan) : describe_job(config, job, machine);
  const BatchOptions texts{batch_options(config, machine.ranks, 1).sizes};
  for (size_t index = 0; index < run.companions.size(); ++index) {
    if (const int64_t tokens = run.companions[index].text_tokens; tokens > 0)
      plan.work.companions[index].shapes = full_row_shapes(tokens, texts);
  }
  if (machine.device == DeviceKind::cpu) {
    if (!machine.rank_memory && !machine.host_memory) measure_free_memory(job, plan);
  } else if (!other || !other->device) {
    if (!machine.rank_memory) machine.rank_memory = least(job.world(), usable_gpu_memory());
    if (!machine.host_memory) measure_free_memory(job, plan);
  }
  return plan;
}

BatchOptions options_of(const RunPlan& plan) {
  return batch_options(plan.work.config, plan.machine.ranks, plan.work.model.vocabulary);
}

void add_evaluation(const std::vector<EvaluationSet>& sets, RunPlan& plan) {
  Workload& work = plan.work;
  BatchOptions options = options_of(plan);
  options.group = 1;
  for (const EvaluationSet& set : sets) {
    raise_shapes(
        work.config.has_rollouts() ? full_row_shapes(work.longest_prompt, options) : evaluation_shapes(set, options),
        work.evaluation);
    work.data_bytes += sample_bytes(set.samples);
  }
}

void add_mixed_in(const PreparedRun& run, RunPlan& plan) {
  const BatchOptions options{options_of(plan).sizes, plan.work.model.vocabulary};
  int64_t longest = plan.work.config.sequence_len;
  if (const std::optional<MixedInTexts>& texts = run.mixed_in) {
    plan.work.data_bytes += sample_bytes(texts->samples);
    if (!texts->config.sample_packing) longest = longest_sample({texts->samples});
  }
  raise_shapes(full_row_shapes(longest, options), plan.work.training);
}

// The cache's pages, at 8 bytes for about 4 of text, and the index of samples of about 1 KiB.
int64_t unread_data_bytes(const Config& config) {
  const int64_t text = data_file_bytes(config).value_or(0);
  return std::min(2 * text, MappedFile::most_resident) + text / 8;
}

}  // namespace

std::optional<int64_t> data_file_bytes(const Config& config) {
  int64_t bytes = 0;
  for (const auto* datasets : {&config.datasets, &config.test_datasets}) {
    for (const DatasetConfig& dataset : *datasets) {
      if (config.streams() && !dataset.is_for_evaluation) continue;
      if (is_on_hub(dataset)) return std::nullopt;
      try {
        for (const DataFile& file : all_files(find_data_files(dataset))) bytes += file.bytes;
      } catch (const InputError&) {
        continue;
      }
    }
  }
  return bytes;
}

RunPlan plan_training(const PreparedRun& run, const PlanRequest& request) {
  const Config& config = run.blueprint->config();
  const Job alone;
  const Job& job = request.job != nullptr ? *request.job : alone;
  RunPlan plan = start_plan(run, job, request.machine);
  Workload& work = plan.work;
  const BatchOptions options = options_of(plan);
  if (!request.has_data) work.longest_prompt = config.sequence_len;
  if (config.has_rollouts() || request.batches == nullptr) {
    work.training = full_row_shapes(config.has_rollouts() ? work.longest_prompt : config.sequence_len, options);
  } else {
    work.training = training_shapes(run.data.train, *request.batches, options);
  }
  plan.steps = request.batches != nullptr ? request.batches->steps() : config.max_steps.value();
  work.data_bytes += request.has_data ? sample_bytes(run.data.train) : unread_data_bytes(config);
  if (config.trl.ptx_coef > 0) add_mixed_in(run, plan);
  add_evaluation(run.data.evaluation, plan);
  const StreamPlan stream = config.streams() ? plan_stream(config) : StreamPlan();
  work.data_bytes += std::max(stream.peak_bytes, request.stream_bytes_seen);
  if (plan.machine.device != DeviceKind::cpu) work.data_bytes += stream.kept_bytes;  // Made ahead.
  const int64_t steps_per_epoch = request.batches != nullptr ? request.batches->steps_per_epoch() : plan.steps;
  plan.disk = plan_disk(run, Cadence(config, plan.steps, steps_per_epoch), stream);
  if (!request.machine || request.machine->has_these_disks)
    measure_disks(config, job.world(), request.replaces_checkpoints, plan);
  plan.fit = fit_run(work, plan.machine);
  return plan;
}

RunPlan plan_evaluation(const PreparedRun& run, const Job& job) {
  const Config& config = run.blueprint->config();
  RunPlan plan = start_plan(run, job, std::nullopt);
  add_evaluation(run.data.evaluation, plan);
  measure_disks(config, job.world(), false, plan);
  plan.fit = fit_run(plan.work, plan.machine);
  return plan;
}

}  // namespace drover
