#include "plan/memory_plan.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "kernels/cpu/generated_code.h"
#include "plan/memory_walk.h"
#include "plan/optimizer_state.h"
#include "plan/pieces.h"

namespace drover {
namespace {

constexpr int64_t mebibyte = int64_t{1} << 20;

void add(Breakdown& sum, const Breakdown& more, int64_t times = 1) {
  sum.weights += times * more.weights;
  sum.gradients += times * more.gradients;
  sum.optimizer += times * more.optimizer;
  sum.activations += times * more.activations;
  sum.workspace += times * more.workspace;
}

std::vector<UnitStore> stored_bytes(const Workload& work, const ModelShare& share, bool trains, int64_t element_bytes) {
  std::vector<UnitStore> units(share.table.units());
  for (const Parameter& row : share.table.rows()) {
    if (!row.placement.is_held) continue;
    const int64_t weight_bytes = row.is_quantised() ? 1 : row.is_matrix() ? element_bytes : 4;
    const int64_t own_rows = row.placement.own.count;
    UnitStore& unit = units[row.unit];
    unit.kept.weights += weight_bytes * (share.mesh.shards_weights() ? own_rows : row.shape[0]) * row.stored_row_size();
    unit.fetched.weights += weight_bytes * row.stored_size();
    if (!row.trainable || !trains) continue;
    unit.kept.gradients += 4 * (share.mesh.shards_gradients() ? own_rows : row.shape[0]) * row.row_size();
    unit.fetched.gradients += 4 * row.size();
    unit.kept.optimizer +=
        own_rows * (state_bytes_per_row(work.config.optimizer, row) + (weight_bytes < 4 ? 4 * row.row_size() : 0));
  }
  return units;
}

// Loading and saving hold a piece in two forms. The update has three pieces of what is offloaded under way.
int64_t streaming_bytes(const Workload& work, const ParameterTable& table, const Choices& choices,
                        const Arithmetic& arithmetic) {
  const int64_t element_bytes = arithmetic.element_bytes;
  const int64_t most = 2 * 4 * largest_run_of_pieces(table, 1, false);
  if (!work.trains()) return most;
  const OptimizerKind kind = work.config.optimizer;
  const Parameter usual{.shape = {1, kernels::moment_block}};
  int64_t bytes_per_block = choices.offload_params ? (element_bytes + 4) * usual.size() : 0;
  if (choices.offload_optimizer)
    bytes_per_block += state_bytes_per_row(kind, usual) + (element_bytes < 4 ? 4 * usual.size() : 0);
  const bool decodes_plainly = kind == OptimizerKind::adamw_8bit && !arithmetic.fused;
  return std::max(most, bytes_per_block * largest_run_of_pieces(table, 3, true) / usual.size() +
                            (decodes_plainly ? 20 * largest_run_of_pieces(table, 1, true) : 0));
}

// A rank holds one whole matrix, beside either the iteration's tensors or another rank's pieces.
int64_t muon_bytes(const Workload& work, const PlannedModel& whole, const ModelShare& share,
                   const Arithmetic& arithmetic) {
  const int64_t element_bytes = arithmetic.element_bytes;
  int64_t most = 0;
  for (const Parameter& row : whole.table.rows()) {
    if (!whole.is_trained || !row.trainable || !takes_muon(work.config.optimizer, row) ||
        !share.units.contains(row.unit))
      continue;
    int64_t beside = share.mesh.ranks() > share.mesh.size.pipeline ? 4 * row.size() : 0;
    for (const Range& part : logical_matrices(whole.model, row)) {
      const int64_t rows = part.count * row.row_groups, side = std::min(rows, row.shape[1]);
      const int64_t iterating = 2 * element_bytes * (rows * row.shape[1] + side * side);
      beside = std::max(beside, iterating * (arithmetic.fused || element_bytes == 4 ? 1 : 3));
    }
    most = std::max(most, 4 * row.size() + beside);
  }
  return most;
}

// On the host: LoftQ's factors, and for one matrix what rounding lost, its Gram matrix and the eigensolver's work.
int64_t loftq_bytes(const Workload& work) {
  if (!work.config.loftq || work.config.lora_model_dir) return 0;
  int64_t factors = 0, most = 0;
  for (const Parameter& row : work.table.rows()) {
    if (row.is_lora()) factors += row.size();
    if (const int64_t side = std::ranges::min(row.shape); row.is_rounded)
      most = std::max(most, row.size() + 4 * side * side);
  }
  return 4 * (factors + most);
}

// Measured on x86-64 Linux, apart from the kernels' scratch, which follows from their code.
int64_t program_bytes(const Workload& work, const Machine& machine, const Choices& choices) {
  constexpr int64_t code_and_libraries = 180 * mebibyte;
  constexpr int64_t for_each_thread = 4 * mebibyte;
  constexpr int64_t for_each_batched_token = 20;
  // Its rows in the tables, and its entries in the files that are read and saved. Experts make these many.
  constexpr int64_t for_each_tensor = 5632;
  const BatchShape& batch = work.main_shapes().at(choices.micro_batch_size);
  const int64_t step_tokens =
      batch.tokens / choices.micro_batch_size *
      std::min<int64_t>(work.config.global_batch_size / choices.mesh.data_ranks(), int64_t{1} << 24);
  constexpr int64_t message_passing = 24 * mebibyte;
  int64_t tensors = work.table.size();
  for (const PlannedModel& companion : work.companions) tensors += companion.table.size();
  const int64_t bytes = code_and_libraries + (machine.ranks > 1 ? message_passing : 0) + work.data_bytes +
                        for_each_batched_token * step_tokens + for_each_tensor * tensors + loftq_bytes(work);
  if (machine.device != DeviceKind::cpu) return bytes;
  const int64_t attention = 4 * (5 * machine.threads + 2) * batch.longest_document * work.model.head_size;
  // A build for GPUs loads their libraries on a CPU too.
  const int64_t idle_libraries = machine.loads_gpu_libraries ? 320 * mebibyte : 0;
  const bool generates_code =
      machine.generates_bf16_code && machine.precision(work.config) == Precision::bf16 && machine.fuses(work.config);
  return bytes + machine.threads * for_each_thread + attention + idle_libraries +
         (generates_code ? kernels::cpu::generated_code_bytes : 0);
}

// The base allowance is for two communicators. Each further one takes as much, and so does each peer of an all-to-all.
int64_t collective_bytes(const Mesh& mesh, const Config& config) {
  if (mesh.ranks() == 1) return 0;
  const Axes& size = mesh.size;
  int64_t communicators = 1 + (size.pipeline > 1 ? 2 : 0) + (mesh.expert > 1 ? 3 : 0);
  for (const int64_t members : {size.shard, size.context, size.tensor, size.replicate * size.context})
    communicators += members > 1 ? 1 : 0;
  const int64_t muon_ranks = config.optimizer == OptimizerKind::muon ? mesh.ranks() / size.pipeline : 1;
  int64_t peers = 0;
  constexpr int64_t most_in_a_host = 8;  // Those on other hosts take far less.
  for (const int64_t members : {size.context, mesh.expert, muon_ranks}) peers += std::min(members, most_in_a_host) - 1;
  return gpu_allowance::collectives / 2 * (communicators + peers);
}

// The tensor-parallel rank with the most heads has about the most of everything.
int64_t widest_rank(const ModelDescription& model, int64_t ranks) {
  return std::ranges::max(std::views::iota(int64_t{0}, ranks), {},
                          [&](int64_t rank) { return head_share(model, ranks, rank).query.count; });
}

int64_t cache_bytes(const Workload& work, const ModelShare& share, const Choices& choices, int64_t element_bytes) {
  const TrlConfig& trl = work.config.trl;
  const int64_t group = work.trains() ? trl.num_generations.value() : 1;
  const bool starts_anywhere = work.config.global_batch_size % (choices.mesh.data_ranks() * group) != 0;
  // Evaluation has one completion for each prompt.
  const int64_t prompts =
      prompts_among(choices.rollout_batch_size, work.evaluation.empty() ? group : 1, starts_anywhere);
  constexpr int64_t most_tokens = int64_t{1} << 24;
  const int64_t rows = prompts * std::min(work.longest_prompt, most_tokens) +
                       choices.rollout_batch_size * std::min(trl.max_completion_length, most_tokens);
  const int64_t blocks = std::min(share.units.end(), share.table.units() - 1) - std::max<int64_t>(share.units.first, 1);
  return blocks * rows * 2 * share.model.key_width() * element_bytes;
}

// A pass over some prompts, which is no larger than a micro-batch's, or the logits and what sampling makes of them.
int64_t generating_bytes(const Workload& work, const ModelShare& share, const Choices& choices,
                         const WorkingBytes& working) {
  int64_t most = 4 * work.model.vocabulary * choices.rollout_batch_size * (choices.mesh.size.tensor > 1 ? 3 : 1);
  for (int64_t unit = share.units.first; unit < std::min(share.units.end(), share.table.units() - 1); ++unit)
    most = std::max(most, working.units[unit].forward);
  return working.inputs + working.stream + most;
}

void add_to_host(const MemoryPlan& rank, int64_t ranks, const Machine& machine, MemoryPlan& plan) {
  add(plan.host,
      machine.device == DeviceKind::cpu ? rank.device
                                        : Breakdown{.workspace = rank.program_bytes + gpu_allowance::on_host},
      ranks);
  if (machine.offloads_to_disk()) {
    plan.disk_bytes += ranks * rank.offloaded.total();
  } else {
    add(plan.host, rank.offloaded, ranks);
  }
}

}  // namespace

Schedule planned_training(const ModelShare& share, const Choices& choices, int64_t micro_batches) {
  return with_transfers(training_schedule(share, micro_batches, choices.recomputed_blocks), share,
                        choices.offloading());
}

Schedule planned_evaluation(const ModelShare& share, const Choices& choices, int64_t micro_batches) {
  return with_transfers(evaluation_schedule(share, micro_batches), share, choices.offloading());
}

// A model's share on the largest rank of a pipeline stage.
struct MemoryPlanner::Held {
  ModelShare share;
  Arithmetic arithmetic;
  bool is_trained = false;
  const BatchShapes& own_shapes;
  std::vector<UnitStore> stored;
  int64_t muon_bytes = 0;
  std::map<const BatchShape*, WorkingBytes> working;

  const WorkingBytes& working_for(const BatchShapes& shapes, const Choices& choices) {
    const BatchShape& batch = (own_shapes.empty() ? shapes : own_shapes).at(choices.micro_batch_size);
    if (!working.contains(&batch)) working[&batch] = working_bytes(share, batch, arithmetic);
    return working[&batch];
  }
};

struct MemoryPlanner::Stage {
  std::vector<Held> models;  // The main one first.
};

MemoryPlanner::MemoryPlanner(const Workload& work, const Machine& machine)
    : work_(work), machine_(machine), models_{{"", work.model, work.table, work.rules, work.trains()}} {
  models_.insert(models_.end(), work.companions.begin(), work.companions.end());
}

MemoryPlanner::~MemoryPlanner() = default;

MemoryPlanner::Stage& MemoryPlanner::stage_of(const Mesh& mesh, int64_t index) {
  for (const std::unique_ptr<Stage>& known : stages_) {
    const ModelShare& share = known->models.front().share;
    if (share.mesh == mesh && share.at.pipeline == index) return *known;
  }
  Stage& stage = *stages_.emplace_back(std::make_unique<Stage>());
  const Config& config = work_.config;
  // ROCm has ATen's products and attention, and the plain forms of the rest.
  const Arithmetic arithmetic{machine_.precision(config) == Precision::fp32 ? 4 : 2,
                              machine_.fuses(config) && machine_.device != DeviceKind::rocm,
                              machine_.device != DeviceKind::cpu, config.fp8, config.qat};
  for (const PlannedModel& whole : models_) {
    const Axes at{index, 0, 0, 0, widest_rank(whole.model, mesh.size.tensor)};
    Held& held = stage.models.emplace_back(share_of(whole.model, whole.table, whole.rules.is_sharded, mesh, at),
                                           arithmetic, whole.is_trained, whole.shapes);
    held.stored = stored_bytes(work_, held.share, held.is_trained, arithmetic.element_bytes);
    held.muon_bytes = muon_bytes(work_, whole, held.share, arithmetic);
    for (size_t unit = 0; whole.lender && unit < held.stored.size(); ++unit)
      held.stored[unit].fetched.weights += stage.models[*whole.lender].stored[unit].fetched.weights;
  }
  return stage;
}

void MemoryPlanner::walk_through(Held& held, const Choices& choices, MemoryWalk& walk) const {
  const ModelShare& share = held.share;
  walk.add_moment(streaming_bytes(work_, share.table, choices, held.arithmetic) + held.muon_bytes);
  // Once the pipeline is full, each further micro-batch repeats the last.
  const int64_t followed =
      std::min(choices.micro_batches(work_.config.global_batch_size), share.mesh.size.pipeline - share.at.pipeline + 1);
  if (work_.trains()) {
    walk.follow((held.is_trained ? planned_training : planned_evaluation)(share, choices, followed),
                held.working_for(work_.training, choices));
  }
  if (!work_.evaluation.empty())
    walk.follow(planned_evaluation(share, choices, 2), held.working_for(work_.evaluation, choices));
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
  const int64_t element_bytes = stage.models.front().arithmetic.element_bytes;
  for (Held& held : stage.models) {
    MemoryWalk walk(resident, held.stored, choices);
    const WorkingBytes& working = held.working_for(work_.main_shapes(), choices);
    follows_schedule ? walk_through(held, choices, walk) : walk.glance(held.share, working, held.is_trained);
    if (work_.config.has_rollouts() && &held == &stage.models.front()) {
      walk.add_rollout(cache_bytes(work_, held.share, choices, element_bytes),
                       generating_bytes(work_, held.share, choices, working));
    }
    plan.offloaded.activations = std::max(plan.offloaded.activations, walk.most_activations_away());
    if (walk.peak().total() > plan.device.total()) plan.device = walk.peak();
  }

  plan.tensor_bytes = plan.device.total();
  const bool on_cpu = machine_.device == DeviceKind::cpu;
  const int64_t gaps =
      16 * mebibyte + (plan.tensor_bytes - resident.total()) / (on_cpu ? 32 : gpu_allowance::gaps_one_in);
  plan.stages = {{plan.tensor_bytes + gaps, plan.offloaded.total()}};
  plan.program_bytes = program_bytes(work_, machine_, choices);
  plan.allowed_bytes = on_cpu ? 0 : gaps + gpu_allowance::context + collective_bytes(choices.mesh, work_.config);
  plan.device.workspace += on_cpu ? gaps + plan.program_bytes : plan.allowed_bytes;
  return plan;
}

MemoryPlan MemoryPlanner::add_up(const Choices& choices, bool follows_schedule) {
  const Machine& machine = machine_;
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

}  // namespace drover
