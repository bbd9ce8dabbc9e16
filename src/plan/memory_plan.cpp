#include "plan/memory_plan.h"

#include <algorithm>
#include <deque>
#include <map>
#include <ranges>

#include "backend/backend.h"
#include "backend/kernels/cpu/generated_code.h"
#include "params/chunks.h"
#include "params/optimizer_state.h"
#include "plan/memory_walk.h"

namespace drover::plan {
namespace {

constexpr int64_t mebibyte = int64_t{1} << 20;

int64_t element_bytes_of(const ops::KernelChoice& kernels) {
  return static_cast<int64_t>(c10::elementSize(kernels.compute_type));
}

void add(Breakdown& sum, const Breakdown& more, int64_t times = 1) {
  sum.weights += times * more.weights;
  sum.gradients += times * more.gradients;
  sum.optimizer += times * more.optimizer;
  sum.activations += times * more.activations;
  sum.workspace += times * more.workspace;
}

std::vector<UnitStore> stored_bytes(const Workload& work, const params::LocalShard& shard, bool trains,
                                    int64_t element_bytes) {
  std::vector<UnitStore> units(shard.table.units());
  for (const params::Parameter& parameter : shard.table.parameters()) {
    if (!parameter.placement.is_held) continue;
    const int64_t weight_bytes = parameter.is_quantised() ? 1 : parameter.policy.is_in_compute_type ? element_bytes : 4;
    const int64_t own_rows = parameter.placement.own.count;
    UnitStore& unit = units[parameter.unit];
    unit.kept.weights +=
        weight_bytes * (shard.mesh.shards_weights() ? own_rows : parameter.shape[0]) * parameter.stored_row_size();
    unit.fetched.weights += weight_bytes * parameter.stored_size();
    if (!parameter.trainable || !trains) continue;
    unit.kept.gradients += 4 * (shard.mesh.shards_gradients() ? own_rows : parameter.shape[0]) * parameter.row_size();
    unit.fetched.gradients += 4 * parameter.size();
    unit.kept.optimizer += own_rows * (params::state_bytes_per_row(work.config.optimizer, parameter) +
                                       (weight_bytes < 4 ? 4 * parameter.row_size() : 0));
  }
  return units;
}

// Loading and saving hold a chunk in two kernels. The update has three chunks of what is offloaded under way.
int64_t streaming_bytes(const Workload& work, const params::ParameterTable& table, const Choices& choices,
                        const ops::KernelChoice& kernels) {
  const int64_t element_bytes = element_bytes_of(kernels);
  const int64_t most = 2 * 4 * params::largest_run_of_chunks(table, 1, false);
  if (!work.trains()) return most;
  const config::OptimizerKind kind = work.config.optimizer;
  const params::Parameter usual{.shape = {1, kernels::moment_block}};
  int64_t bytes_per_block = choices.offload_params ? (element_bytes + 4) * usual.size() : 0;
  if (choices.offload_optimizer)
    bytes_per_block += params::state_bytes_per_row(kind, usual) + (element_bytes < 4 ? 4 * usual.size() : 0);
  const bool decodes_plainly = kind == config::OptimizerKind::adamw_8bit && !kernels.fused;
  return std::max(most, bytes_per_block * params::largest_run_of_chunks(table, 3, true) / usual.size() +
                            (decodes_plainly ? 20 * params::largest_run_of_chunks(table, 1, true) : 0));
}

// A rank holds one whole matrix, beside either the iteration's tensors or another rank's chunks.
int64_t muon_bytes(const Workload& work, const PlannedModel& whole, const params::LocalShard& shard,
                   const ops::KernelChoice& kernels) {
  const int64_t element_bytes = element_bytes_of(kernels);
  int64_t most = 0;
  for (const params::Parameter& parameter : whole.table.parameters()) {
    if (!whole.is_trained || !parameter.trainable || !params::takes_muon(work.config.optimizer, parameter) ||
        !shard.runs(parameter.unit))
      continue;
    int64_t beside = shard.mesh.ranks() > shard.mesh.size.pipeline ? 4 * parameter.size() : 0;
    for (const Range& part : params::logical_matrices(parameter)) {
      const int64_t rows = part.count * parameter.file.row_groups, side = std::min(rows, parameter.shape[1]);
      const int64_t iterating = 2 * element_bytes * (rows * parameter.shape[1] + side * side);
      beside = std::max(beside, iterating * (kernels.fused || element_bytes == 4 ? 1 : 3));
    }
    most = std::max(most, 4 * parameter.size() + beside);
  }
  return most;
}

// On the host: LoftQ's factors, and for one matrix what rounding lost, its Gram matrix and the eigensolver's work.
int64_t loftq_bytes(const Workload& work) {
  if (!work.config.loftq || work.config.lora_model_dir) return 0;
  int64_t factors = 0, most = 0;
  for (const params::Parameter& parameter : work.table.parameters()) {
    if (parameter.is_lora()) factors += parameter.size();
    if (const int64_t side = std::ranges::min(parameter.shape); parameter.is_rounded)
      most = std::max(most, parameter.size() + 4 * side * side);
  }
  return 4 * (factors + most);
}

// Measured on x86-64 Linux.
int64_t program_bytes(const Workload& work, const backend::Machine& machine, const Choices& choices) {
  constexpr int64_t code_and_libraries = 180 * mebibyte;
  constexpr int64_t for_each_thread = 4 * mebibyte;
  constexpr int64_t for_each_batched_token = 20;
  // Its entries in the tables, and in the files that are read and saved.
  constexpr int64_t for_each_tensor = 5632;
  const BatchShape& batch = work.main_shapes().at(choices.micro_batch_size);
  const int64_t step_tokens =
      batch.tokens / choices.micro_batch_size *
      std::min<int64_t>(work.config.global_batch_size / choices.mesh.data_ranks(), int64_t{1} << 24);
  constexpr int64_t message_passing = 24 * mebibyte;
  int64_t tensors = work.table.size();
  for (const PlannedModel& auxiliary : work.auxiliary_models) tensors += auxiliary.table.size();
  const int64_t bytes = code_and_libraries + (machine.ranks > 1 ? message_passing : 0) + work.data_bytes +
                        for_each_batched_token * step_tokens + for_each_tensor * tensors + loftq_bytes(work);
  if (machine.device != backend::DeviceKind::cpu) return bytes;
  // A build for GPUs loads their libraries on a CPU too.
  const int64_t idle_libraries = machine.loads_gpu_libraries ? 320 * mebibyte : 0;
  const bool generates_code = machine.generates_bf16_code &&
                              machine.precision(work.config) == backend::Precision::bf16 && machine.fuses(work.config);
  return bytes + machine.threads * for_each_thread + idle_libraries +
         (generates_code ? kernels::cpu::generated_code_bytes : 0);
}

// The base allowance is for two communicators. Each further one takes as much, and so does each peer of an all-to-all.
int64_t collective_bytes(const comm::Mesh& mesh, const config::OptimizerConfig& config) {
  if (mesh.ranks() == 1) return 0;
  const comm::Axes& size = mesh.size;
  int64_t communicators = 1 + (size.pipeline > 1 ? 2 : 0) + (mesh.expert > 1 ? 3 : 0);
  for (const int64_t members : {size.shard, size.context, size.tensor, size.replicate * size.context})
    communicators += members > 1 ? 1 : 0;
  const int64_t muon_ranks = config.optimizer == config::OptimizerKind::muon ? mesh.ranks() / size.pipeline : 1;
  int64_t peers = 0;
  constexpr int64_t most_in_a_host = 8;  // Those on other hosts take far less.
  for (const int64_t members : {size.context, mesh.expert, muon_ranks}) peers += std::min(members, most_in_a_host) - 1;
  return gpu_allowance::collectives / 2 * (communicators + peers);
}

// The bf16 copies of gradients that are being summed: of a few units if they are sharded, and otherwise of all.
int64_t bucket_bytes(const std::vector<UnitStore>& units, const Choices& choices) {
  int64_t largest = 0, all = 0;
  for (const UnitStore& unit : units) {
    largest = std::max(largest, unit.fetched.gradients / 2);
    all += unit.fetched.gradients / 2;
  }
  // With replicas, a shard is summed a second time.
  return (choices.mesh.shards_gradients() ? std::min(all, 3 * largest) : all) +
         (choices.mesh.size.shard > 1 ? largest : 0);
}

// The tensor-parallel rank with the largest parts of the split dimensions has about the most of everything.
int64_t widest_rank(const params::ParameterTable& table, int64_t ranks) {
  return std::ranges::max(std::views::iota(int64_t{0}, ranks), {}, [&](int64_t rank) {
    double shares = 0;
    for (const params::Dimension& dimension : table.split_dimensions())
      shares += static_cast<double>(dimension.part(ranks, rank).count) / static_cast<double>(dimension.size);
    return shares;
  });
}

// What generation has under way at once.
struct Generating {
  int64_t prompts = 0, longest_prompt = 0;
  int64_t completions = 0, new_tokens = 0;
  int64_t sampled_rows = 0;
  bool merges_lora = false;
};

Generating in_rollouts(const Workload& work, const Choices& choices) {
  const config::TrlConfig& trl = work.config.trl;
  const int64_t group = work.trains() ? trl.completions_with_same_prompt() : 1, size = choices.rollout_batch_size;
  const bool starts_anywhere = work.config.global_batch_size % (choices.mesh.data_ranks() * group) != 0;
  const int64_t sequences = divide_rounding_up(work.config.global_batch_size, choices.mesh.data_ranks());
  // The last group whose prompt is read may not fit into the batch.
  const int64_t waiting = std::min(trl.num_generations.value_or(1), size) - 1;
  // Evaluation has one completion for each prompt.
  return {.prompts = !work.evaluation.empty()
                         ? size
                         : std::min(cached_prompts(size, group), prompts_among(sequences, group, starts_anywhere)),
          .longest_prompt = work.longest_prompt,
          .completions = size,
          .new_tokens = trl.max_completion_length,
          .sampled_rows = std::min(size + waiting, std::max(size, work.config.global_batch_size)),
          .merges_lora = choices.merges_lora};
}

Generating in_answers(const Answering& answering, int64_t size) {
  return {size, answering.longest_prompt, size, answering.new_tokens, size};
}

int64_t cache_bytes(const Generating& batch, const DryRun& dry_run) {
  constexpr int64_t most_tokens = int64_t{1} << 24;
  const int64_t rows = batch.prompts * std::min(batch.longest_prompt, most_tokens) +
                       batch.completions * std::min(batch.new_tokens, most_tokens);
  return dry_run.cache_bytes(rows, 2 * batch.completions, batch.merges_lora);
}

// A pass over some prompts, which is no larger than a micro-batch's on all context-parallel ranks together, or the
// logits and what sampling makes of them.
int64_t generating_bytes(const Generating& batch, int64_t vocab_size, const params::LocalShard& shard,
                         const ActivationBytes& working) {
  const comm::Axes& ranks = shard.mesh.size;
  int64_t most = 4 * vocab_size * batch.sampled_rows * (ranks.tensor > 1 ? 3 : 1);
  for (const int64_t unit : shard.own_units()) {
    if (unit < shard.table.head_unit()) most = std::max(most, ranks.context * working.units[unit].forward);
  }
  return ranks.context * (working.context + working.hidden_states) + most;
}

void add_to_host(const MemoryPlan& rank, int64_t ranks, const backend::Machine& machine, MemoryPlan& plan) {
  add(plan.host,
      machine.device == backend::DeviceKind::cpu ? rank.device
                                                 : Breakdown{.workspace = rank.program_bytes + gpu_allowance::on_host},
      ranks);
  if (machine.offloads_to_disk()) {
    plan.disk_bytes += ranks * rank.offloaded.total();
  } else {
    add(plan.host, rank.offloaded, ranks);
  }
}

}  // namespace

// ROCm has ATen's matmuls and attention, and the reference kernels of the rest.
ops::KernelChoice kernels_on(const backend::Machine& machine, const config::DeviceConfig& config) {
  return {backend::compute_type_of(machine.precision(config)), machine.device,
          machine.fuses(config) && machine.device != backend::DeviceKind::rocm, config.fp8, machine.threads};
}

engine::Schedule planned_training(const params::LocalShard& shard, const Choices& choices, int64_t micro_batches) {
  return engine::with_transfers(engine::training_schedule(shard, micro_batches, choices.recomputed_blocks), shard,
                                choices.offloading());
}

engine::Schedule planned_evaluation(const params::LocalShard& shard, const Choices& choices, int64_t micro_batches) {
  return engine::with_transfers(engine::evaluation_schedule(shard, micro_batches), shard, choices.offloading());
}

// A model's share on the largest rank of a pipeline stage.
struct MemoryPlanner::Held {
  Held(const PlannedModel& whole, const comm::Mesh& mesh, const comm::Axes& at, const ops::KernelChoice& kernels)
      : shard(params::local_shard(whole.table, whole.rules.is_sharded, mesh, at)),
        dry_run(whole.model, shard, kernels, whole.is_trained),
        is_trained(whole.is_trained),
        is_teacher(whole.is_teacher),
        own_shapes(whole.shapes) {}

  const ActivationBytes& working_for(const BatchShapes& shapes, const Choices& choices) {
    const BatchShape& batch = (own_shapes.empty() ? shapes : own_shapes).at(choices.micro_batch_size);
    if (!working.contains(&batch)) working[&batch] = dry_run.activation_bytes(batch);
    return working[&batch];
  }

  params::LocalShard shard;
  DryRun dry_run;
  bool is_trained, is_teacher;
  const BatchShapes& own_shapes;
  std::vector<UnitStore> stored;
  int64_t muon_bytes = 0;
  std::map<const BatchShape*, ActivationBytes> working;
};

struct MemoryPlanner::Stage {
  std::deque<Held> models;  // The main one first.
};

MemoryPlanner::MemoryPlanner(const Workload& work, const backend::Machine& machine)
    : work_(work), machine_(machine), models_{{"", work.model, work.table, work.rules, work.trains()}} {
  models_.insert(models_.end(), work.auxiliary_models.begin(), work.auxiliary_models.end());
}

MemoryPlanner::~MemoryPlanner() = default;

MemoryPlanner::Stage& MemoryPlanner::stage_of(const comm::Mesh& mesh, int64_t index) {
  for (const std::unique_ptr<Stage>& known : stages_) {
    const params::LocalShard& shard = known->models.front().shard;
    if (shard.mesh == mesh && shard.at.pipeline == index) return *known;
  }
  Stage& stage = *stages_.emplace_back(std::make_unique<Stage>());
  const ops::KernelChoice kernels = kernels_on(machine_, work_.config);
  for (const PlannedModel& whole : models_) {
    const comm::Axes at{index, 0, 0, 0, widest_rank(whole.table, mesh.size.tensor)};
    Held& held = stage.models.emplace_back(whole, mesh, at, kernels);
    held.stored = stored_bytes(work_, held.shard, held.is_trained, element_bytes_of(kernels));
    held.muon_bytes = muon_bytes(work_, whole, held.shard, kernels);
    for (size_t unit = 0; whole.weight_owner && unit < held.stored.size(); ++unit)
      held.stored[unit].fetched.weights += stage.models[*whole.weight_owner].stored[unit].fetched.weights;
  }
  return stage;
}

void MemoryPlanner::walk_through(Held& held, const Choices& choices, MemoryWalk& walk) const {
  const params::LocalShard& shard = held.shard;
  walk.add_moment(streaming_bytes(work_, shard.table, choices, kernels_on(machine_, work_.config)) + held.muon_bytes);
  // Once the pipeline is full, each further micro-batch repeats the last.
  const int64_t pipeline = shard.mesh.size.pipeline;
  const bool is_interleaved = shard.mesh.virtual_stages > 1;
  const int64_t followed = std::min(choices.micro_batches(work_.config.global_batch_size),
                                    is_interleaved ? 3 * pipeline : pipeline - shard.at.pipeline + 1);
  if (work_.trains()) {
    walk.follow((held.is_trained ? planned_training : planned_evaluation)(shard, choices, followed),
                held.working_for(work_.training, choices));
  }
  if (!work_.evaluation.empty())
    walk.follow(planned_evaluation(shard, choices, is_interleaved ? 2 * pipeline : 2),
                held.working_for(work_.evaluation, choices));
}

// What a rank that has the heads holds of the teacher while the student runs: its head, that head's input for each of
// the step's targets, and a chunk of its logits with the divergence's temporaries.
Breakdown MemoryPlanner::teacher_beside_student(const Held& teacher, const Choices& choices) const {
  const params::ParameterTable& table = teacher.shard.table;
  if (!teacher.shard.runs(table.head_unit())) return {};
  const BatchShape& batch = work_.main_shapes().at(choices.micro_batch_size);
  const int64_t targets = divide_rounding_up(batch.targets, choices.mesh.size.context) *
                          choices.micro_batches(work_.config.global_batch_size);
  const int64_t logit_bytes = 4 * batch.head_chunk * table[0].shape[0];
  return {.weights = choices.fetches_weights()
                         ? teacher.stored.back().fetched.weights +
                               (table.has_tied_head() ? teacher.stored[table.embedding_unit()].fetched.weights : 0)
                         : 0,
          .activations = targets * table[0].shape[1] * element_bytes_of(kernels_on(machine_, work_.config)),
          .workspace = logit_bytes + logit_bytes / 4 + (work_.model.logit_soft_cap > 0 ? logit_bytes : 0)};
}

// Leaves out what is of a host.
MemoryPlan MemoryPlanner::plan_rank(Stage& stage, const Choices& choices, bool follows_schedule) const {
  MemoryPlan plan;
  Breakdown resident;
  for (const Held& held : stage.models) {
    for (const auto& [kept, fetched] : held.stored) {
      add(choices.offload_params ? plan.offloaded : resident, {.weights = kept.weights, .gradients = kept.gradients});
      (choices.offload_optimizer ? plan.offloaded : resident).optimizer += kept.optimizer;
    }
  }
  if (work_.config.reduces_in_bf16() && machine_.device != backend::DeviceKind::cpu && choices.mesh.ranks() > 1) {
    for (const Held& held : stage.models) resident.workspace += bucket_bytes(held.stored, choices);
  }
  Breakdown of_teacher;
  for (const Held& held : stage.models) {
    if (held.is_teacher) of_teacher = teacher_beside_student(held, choices);
  }
  int64_t scratch = 0;
  for (Held& held : stage.models) {
    Breakdown at_start = resident;
    add(at_start, &held == &stage.models.front() ? of_teacher : Breakdown{.activations = of_teacher.activations});
    MemoryWalk walk(at_start, held.stored, choices);
    const ActivationBytes& working = held.working_for(work_.main_shapes(), choices);
    scratch = std::max(scratch, working.scratch);
    follows_schedule
        ? walk_through(held, choices, walk)
        : walk.glance(held.shard, working, held.is_trained, choices.micro_batches(work_.config.global_batch_size));
    const auto generate = [&](const Generating& batch, const ActivationBytes& of_prompts) {
      walk.add_generation(cache_bytes(batch, held.dry_run),
                          generating_bytes(batch, work_.model.vocab_size, held.shard, of_prompts));
    };
    if (&held == &stage.models.front()) {
      if (work_.config.has_rollouts()) generate(in_rollouts(work_, choices), working);
      if (work_.answering)
        generate(in_answers(*work_.answering, choices.answer_batch_size), held.working_for(work_.evaluation, choices));
    }
    plan.offloaded.activations = std::max(plan.offloaded.activations, walk.most_activations_away());
    if (walk.peak().total() > plan.device.total()) plan.device = walk.peak();
  }

  plan.tensor_bytes = plan.device.total();
  const bool on_cpu = machine_.device == backend::DeviceKind::cpu;
  const int64_t gaps =
      16 * mebibyte + (plan.tensor_bytes - resident.total()) / (on_cpu ? 32 : gpu_allowance::gaps_one_in);
  plan.stages = {{plan.tensor_bytes + gaps, plan.offloaded.total()}};
  plan.program_bytes = program_bytes(work_, machine_, choices) + scratch;
  plan.allowed_bytes = on_cpu ? 0 : gaps + gpu_allowance::context + collective_bytes(choices.mesh, work_.config);
  plan.device.workspace += on_cpu ? gaps + plan.program_bytes : plan.allowed_bytes;
  return plan;
}

MemoryPlan MemoryPlanner::add_up(const Choices& choices, bool follows_schedule) {
  const backend::Machine& machine = machine_;
  const int64_t stages = choices.mesh.size.pipeline;
  std::vector<MemoryPlan> ranks;
  ranks.reserve(stages);
  for (int64_t stage = 0; stage < stages; ++stage)
    ranks.push_back(plan_rank(stage_of(choices.mesh, stage), choices, follows_schedule));
  const MemoryPlan& largest =
      *std::ranges::max_element(ranks, {}, [](const MemoryPlan& it) { return it.device.total(); });
  MemoryPlan plan = largest;
  plan.stages.clear();
  for (const MemoryPlan& rank : ranks) {
    plan.stages.push_back(rank.stages.front());
    if (machine.hosts == 1) add_to_host(rank, machine.ranks_per_host / stages, machine, plan);
  }
  if (machine.hosts > 1) add_to_host(largest, machine.ranks_per_host, machine, plan);
  return plan;
}

}  // namespace drover::plan
