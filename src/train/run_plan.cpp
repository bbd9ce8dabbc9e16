#include "train/run_plan.h"

#include <algorithm>
#include <cmath>

#include "backend/device/gpu.h"
#include "base/disk.h"
#include "base/free_memory.h"
#include "base/mapped_file.h"
#include "checkpoint/checkpoint_folders.h"
#include "data/batch_plan.h"
#include "data/files/data_files.h"
#include "data/stream_plan.h"
#include "params/optimizer_state.h"
#include "plan/step_time.h"
#include "train/cadence.h"
#include "train/report/line_file.h"
#include "train/step/images.h"
#include "train/step/loaded_model.h"

namespace drover::train {
namespace {

// Measured with byte-level BPE. A plan that left the tokenizer out takes it to be of the model's size.
int64_t tokenizer_bytes(const checkpoint::ModelSource& source) {
  constexpr int64_t for_each_token = 500;
  return for_each_token * source.spec().vocab_size;
}

int64_t sample_bytes(const data::SampleSet& samples) {
  constexpr int64_t for_each_sequence = 80;
  return samples.resident_bytes() + for_each_sequence * samples.size();
}

int64_t least(const comm::Group& world, int64_t bytes) {
  constexpr int64_t exact = int64_t{1} << 52;
  return -std::llround(world.max(-static_cast<double>(std::min(bytes, exact))));
}

void describe_other_machine(const config::DeviceConfig& config, const OtherMachine& other, RunPlan& plan) {
  backend::Machine& machine = plan.machine;
  machine.device = other.device.value_or(machine.device);
  machine.hosts = other.hosts;
  machine.ranks_per_host = other.ranks_per_host;
  machine.ranks = other.hosts * other.ranks_per_host;
  machine.host_memory = other.host_memory;
  if (other.device) machine.fast_bf16 = other.gpu == nullptr || other.gpu->has_bf16;
  if (other.gpu != nullptr) {
    machine.gpu = other.gpu;
    const int64_t usable = other.gpu->memory_gib << 30;
    if (machine.rank_memory > usable)
      log_note(fmt::format("`memory_limit` is more than that GPU has, so the plan is for its {} GiB",
                           other.gpu->memory_gib));
    machine.rank_memory = std::min(machine.rank_memory.value_or(usable), usable);
  }
  if (!config.threads) machine.threads = std::max<int64_t>(1, machine.threads / other.ranks_per_host);
  plan.memory_source = "allowed by --host-memory-limit";
}

// Where hosts differ, the plan is for the worst of each.
void describe_job(const config::Config& config, const comm::Job& job, backend::Machine& machine) {
  const comm::Group& world = job.world();
  machine.ranks = world.size();
  machine.hosts = std::llround(world.sum({job.host().leads() ? 1.0 : 0.0}).front());
  machine.ranks_per_host = -least(world, -job.host().size());
  machine.threads = -least(world, -machine.threads);
  machine.fast_bf16 = !world.any(!machine.fast_bf16);
  const int64_t gpu = machine.gpu != nullptr ? machine.gpu - backend::gpu_models.data() : -1;
  if (world.any(gpu != least(world, gpu))) machine.gpu = nullptr;
  machine.generates_bf16_code = world.any(machine.generates_bf16_code);
  machine.offload_dir_is_memory = world.any(disk_of(offload_folder(config)).is_memory);
}

void measure_free_memory(const comm::Job& job, RunPlan& plan) {
  const std::optional<FreeMemory> free = free_memory(job.host().size());
  if (job.world().any(!free)) return;
  // The rest is for page tables, for files on their way to disk, and for the plan's own error.
  plan.machine.host_memory = least(job.world(), free->bytes / 20 * 19);
  plan.memory_source = free->source;
}

// The plan counts the context, which has been made by now.
int64_t usable_gpu_memory() {
  const backend::GpuMemory memory = backend::gpu_runtime()->memory();
  return std::min(memory.total, memory.free + memory.reserved + plan::gpu_allowance::context / 4);
}

int64_t bytes_of_checkpoints(const fs::path& output_dir) {
  int64_t bytes = 0;
  std::error_code ignored;
  for (const int64_t step : checkpoint::checkpoint_steps(output_dir)) {
    for (const fs::directory_entry& file :
         fs::recursive_directory_iterator(checkpoint::checkpoint_path(output_dir, step), ignored)) {
      if (file.is_regular_file(ignored)) bytes += static_cast<int64_t>(file.file_size());
    }
  }
  return bytes;
}

// An export, and what it takes in a checkpoint with the optimizer's state.
DiskPlan plan_files(const checkpoint::ModelSource& source) {
  const params::ParameterTable& table = source.table();
  const int64_t element_bytes = checkpoint::bytes_per_element(checkpoint::export_type(source, std::nullopt));
  constexpr int64_t text_bytes_per_token = 80;
  DiskPlan disk{.export_bytes = text_bytes_per_token * source.spec().vocab_size};
  constexpr int64_t manifest_bytes = 16 << 10, header_bytes_per_tensor = 400;
  disk.checkpoint_bytes = disk.export_bytes + manifest_bytes + header_bytes_per_tensor * table.size();
  for (const params::Parameter& parameter : table.parameters())
    disk.checkpoint_bytes +=
        parameter.trainable ? params::state_bytes_per_row(source.config().optimizer, parameter) * parameter.shape[0]
                            : 0;
  for (const auto& [name, id] : checkpoint::exported_parameters(source, checkpoint::result_kind(source))) {
    disk.export_bytes += element_bytes * table[id].size();
    disk.checkpoint_bytes += (table[id].trainable ? 4 : element_bytes) * table[id].size();
  }
  return disk;
}

DiskPlan plan_disk(const PreparedRun& run, const Cadence& cadence, const data::StreamPlan& stream) {
  const config::Config& config = run.source->config();
  DiskPlan disk = plan_files(*run.source);
  disk.checkpoint_bytes += stream.kept_bytes;
  for (const AuxiliaryModel& auxiliary : run.auxiliary_models)
    disk.checkpoint_bytes += auxiliary.is_trained() ? plan_files(*auxiliary.source).checkpoint_bytes : 0;
  disk.checkpoint_bytes += (config.writes_completions() ? 2 : 1) * line_bytes_in_checkpoint(disk.checkpoint_bytes);

  // A checkpoint goes only once the one that replaces it is whole.
  const bool keeps_best = keeps_best_checkpoint(config);
  const bool saves_at_end =
      config.training_time || (config.auto_resume_from_checkpoints && config.save_strategy != config::SaveStrategy::no);
  disk.checkpoints = std::max<int64_t>(cadence.count_saves(), saves_at_end ? 1 : 0) + (keeps_best ? 2 : 0);
  if (config.save_total_limit) {
    disk.checkpoints = std::min(disk.checkpoints, std::max<int64_t>(*config.save_total_limit, keeps_best ? 2 : 1) + 1);
  }
  disk.checkpoints = std::min(disk.checkpoints, (int64_t{1} << 60) / disk.checkpoint_bytes);
  if (config.save_strategy == config::SaveStrategy::automatic)
    disk.optional_checkpoints = std::max<int64_t>(0, 2 - disk.checkpoints);
  return disk;
}

void measure_disks(const config::Config& config, const comm::Group& world, bool replaces_checkpoints, RunPlan& plan) {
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

RunPlan start_plan(const PreparedRun& run, const comm::Job& job, const std::optional<OtherMachine>& other) {
  const checkpoint::ModelSource& source = *run.source;
  const config::Config& config = source.config();
  RunPlan plan{{.config = config,
                .model = source.spec(),
                .table = source.table(),
                .rules = params::match_partition_rules(config.partition_rules, source.table()),
                .data_bytes = tokenizer_bytes(source)},
               other && other->device ? backend::local_cpu(config) : backend::local_machine(config)};
  for (const AuxiliaryModel& auxiliary : run.auxiliary_models) {
    const checkpoint::ModelSource& other_model = *auxiliary.source;
    plan.work.auxiliary_models.push_back(
        {auxiliary.name(), other_model.spec(), other_model.table(),
         params::match_partition_rules(auxiliary.config.partition_rules, other_model.table()), auxiliary.is_trained(),
         auxiliary.weight_owner, auxiliary.role == ModelRole::teacher});
    plan.work.data_bytes += tokenizer_bytes(other_model) / 2;  // The rest is for reading it, and is used again.
  }
  if (config.has_rollouts()) plan.work.longest_prompt = longest_prompt(config, run.data);
  backend::Machine& machine = plan.machine;
  machine.rank_memory = config.memory_limit;
  other ? describe_other_machine(config, *other, plan) : describe_job(config, job, machine);
  const plan::BatchOptions texts{plan::batch_options(config, machine, 1).sizes};
  for (size_t index = 0; index < run.auxiliary_models.size(); ++index) {
    if (const int64_t tokens = run.auxiliary_models[index].text_tokens; tokens > 0)
      plan.work.auxiliary_models[index].shapes = plan::full_sequence_shapes(tokens, texts);
  }
  if (machine.device == backend::DeviceKind::cpu) {
    if (!machine.rank_memory && !machine.host_memory) measure_free_memory(job, plan);
  } else if (!other || !other->device) {
    if (!machine.rank_memory) machine.rank_memory = least(job.world(), usable_gpu_memory());
    if (!machine.host_memory) measure_free_memory(job, plan);
  }
  return plan;
}

plan::BatchOptions options_of(const RunPlan& plan) {
  return plan::batch_options(plan.work.config, plan.machine, plan.work.model.vocab_size);
}

void add_evaluation(const data::PreparedData& data, RunPlan& plan) {
  plan::Workload& work = plan.work;
  plan::BatchOptions options = options_of(plan);
  options.group = 1;
  for (const data::EvaluationSet& set : data.evaluation) {
    plan::raise_shapes(work.config.data_kind() == config::DataKind::prompts
                           ? plan::full_sequence_shapes(work.longest_prompt, options)
                           : plan::evaluation_shapes(set, options),
                       work.evaluation);
    work.data_bytes += sample_bytes(set.samples);
  }
  if (data.questions.size() == 0) return;
  work.answering = {data.questions.size(), longest_prompt(work.config, {data.questions}),
                    work.config.eval_max_new_tokens.value()};
  work.data_bytes += sample_bytes(data.questions);
  plan::raise_shapes(
      plan::full_sequence_shapes(work.answering->longest_prompt,
                                 {.sizes = options.sizes, .images = plan::ImageLoad::most_of(data.questions)}),
      work.evaluation);
}

// It is at most two steps ahead.
void add_image_loader(const PreparedRun& run, plan::Workload& work) {
  int64_t patches = 0;
  for (const plan::BatchShapes* shapes : {&work.training, &work.evaluation}) {
    if (!shapes->empty()) patches = std::max(patches, shapes->at(1).images.patches);
  }
  work.data_bytes +=
      image_loader_bytes(run, 2 * static_cast<double>(work.config.global_batch_size) * static_cast<double>(patches));
}

void add_mixed_in(const PreparedRun& run, RunPlan& plan) {
  const plan::BatchOptions options{options_of(plan).sizes, options_of(plan).head_chunk};
  int64_t longest = plan.work.config.sequence_len;
  if (const std::optional<MixedInTexts>& texts = run.mixed_in) {
    plan.work.data_bytes += sample_bytes(texts->samples);
    if (!texts->config.sample_packing) longest = longest_sample({texts->samples});
  }
  plan::raise_shapes(plan::full_sequence_shapes(longest, options), plan.work.training);
}

// The cache's pages, at 8 bytes for about 4 of text, and the index of samples of about 1 KiB.
int64_t unread_data_bytes(const config::Config& config) {
  const int64_t text = data_file_bytes(config).value_or(0);
  return std::min(2 * text, MappedFile::most_resident) + text / 8;
}

}  // namespace

std::optional<int64_t> data_file_bytes(const config::DataConfig& config) {
  int64_t bytes = 0;
  for (const auto* datasets : {&config.datasets, &config.test_datasets}) {
    for (const config::DatasetConfig& dataset : *datasets) {
      if (config.streams() && !dataset.is_for_evaluation) continue;
      if (data::is_on_hub(dataset)) return std::nullopt;
      try {
        for (const data::DataFile& file : data::all_files(data::find_data_files(dataset))) bytes += file.bytes;
      } catch (const InputError&) {
        continue;
      }
    }
  }
  return bytes;
}

RunPlan plan_training(const PreparedRun& run, const PlanRequest& request) {
  const config::Config& config = run.source->config();
  const comm::Job alone;
  const comm::Job& job = request.job != nullptr ? *request.job : alone;
  RunPlan plan = start_plan(run, job, request.machine);
  plan::Workload& work = plan.work;
  plan::BatchOptions options = options_of(plan);
  if (!request.has_data) work.longest_prompt = config.sequence_len;
  if (!request.has_data && work.model.vision) {
    const int64_t patches =
        std::min<int64_t>(config.sequence_len, 1 << 18) * work.model.vision->merge * work.model.vision->merge;
    options.images = {patches, patches, patches};
  }
  if (config.has_rollouts() || request.batches == nullptr) {
    work.training =
        plan::full_sequence_shapes(config.has_rollouts() ? work.longest_prompt : config.sequence_len, options);
  } else {
    work.training = plan::training_shapes(run.data.train, *request.batches, options);
    work.mean = plan::MeanSequence::of(run.data.train, request.batches->sequences(), options.shares_prompts);
    // A frozen tower sees an image in one of the epochs.
    if (!work.table.trains_tower())
      work.mean->images.patches = work.mean->images.patches * request.batches->steps_per_epoch() /
                                  std::max(request.batches->steps(), request.batches->steps_per_epoch());
  }
  if (config.has_rollouts() && config.data_kind() == config::DataKind::texts)
    plan::raise_shapes(plan::full_sequence_shapes(work.longest_prompt, {options.sizes, options.head_chunk}),
                       work.training);
  plan.steps = request.batches != nullptr ? request.batches->steps() : config.max_steps.value();
  work.data_bytes += request.has_data ? sample_bytes(run.data.train) : unread_data_bytes(config);
  if (config.trl.ptx_coef > 0) add_mixed_in(run, plan);
  add_evaluation(run.data, plan);
  add_image_loader(run, work);
  const data::StreamPlan stream = config.streams() ? data::plan_stream(config) : data::StreamPlan();
  work.data_bytes += std::max(stream.peak_bytes, request.stream_bytes_seen);
  if (plan.machine.device != backend::DeviceKind::cpu) work.data_bytes += stream.kept_bytes;  // Made ahead.
  const int64_t steps_per_epoch = request.batches != nullptr ? request.batches->steps_per_epoch() : plan.steps;
  plan.disk = plan_disk(run, Cadence(config, plan.steps, steps_per_epoch), stream);
  if (!request.machine || request.machine->has_these_disks)
    measure_disks(config, job.world(), request.replaces_checkpoints, plan);
  plan.fit = plan::fit_run(work, plan.machine);
  return plan;
}

StepEstimate estimate_step(const RunPlan& plan) {
  const plan::Workload& work = plan.work;
  const bool on_cpu = plan.machine.device == backend::DeviceKind::cpu;
  if (!on_cpu && plan.machine.gpu == nullptr) return {plan::flops_per_step(work)};
  const backend::Rates rates =
      (on_cpu ? backend::measured_cpu_rates : backend::nominal_rates)(plan.machine, work.config);
  const char* const left_out = work.config.has_rollouts()       ? "; generation and the other models are left out"
                               : !work.auxiliary_models.empty() ? "; the other models are left out"
                                                                : "";
  return {plan::flops_per_step(work), plan::StepTimer(work, plan.machine, rates).seconds(plan.fit.choices),
          rates.assumption + left_out};
}

RunPlan plan_evaluation(const PreparedRun& run, const comm::Job& job) {
  const config::Config& config = run.source->config();
  RunPlan plan = start_plan(run, job, std::nullopt);
  add_evaluation(run.data, plan);
  add_image_loader(run, plan.work);
  measure_disks(config, job.world(), false, plan);
  plan.fit = plan::fit_run(plan.work, plan.machine);
  return plan;
}

}  // namespace drover::train
