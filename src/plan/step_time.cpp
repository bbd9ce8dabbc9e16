#include "plan/step_time.h"

#include <cmath>

#include "params/optimizer_state.h"
#include "plan/dry_run.h"

namespace drover::plan {
namespace {

// Of some parameters, unsharded.
struct ParameterBytes {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double muon_flops = 0;

  void operator+=(const ParameterBytes& more) {
    weights += more.weights;
    gradients += more.gradients;
    optimizer += more.optimizer;
    muon_flops += more.muon_flops;
  }
};

// Those that all data-parallel ranks hold, and those that expert-parallel ranks divide.
using BytesByHolders = std::array<ParameterBytes, comm::all_held_by.size()>;

ParameterBytes bytes_of(const params::Parameter& parameter, const Workload& work, int64_t element_bytes) {
  const int64_t weight_bytes = parameter.is_quantised() ? 1 : parameter.policy.is_in_compute_type ? element_bytes : 4;
  ParameterBytes bytes{static_cast<double>(weight_bytes * parameter.stored_size())};
  if (!parameter.trainable || !work.trains()) return bytes;
  bytes.gradients = 4 * static_cast<double>(parameter.size());
  bytes.optimizer =
      static_cast<double>(parameter.shape[0] * params::state_bytes_per_row(work.config.optimizer, parameter)) +
      (weight_bytes < 4 ? bytes.gradients : 0);
  // Five Newton-Schulz iterations, each of about five operations for each element and row of the shorter side.
  if (params::takes_muon(work.config.optimizer, parameter))
    bytes.muon_flops = 25 * static_cast<double>(parameter.size() * std::ranges::min(parameter.shape));
  return bytes;
}

// Of work that overlaps with communication. The two slow each other down a little.
double overlapped(double compute, double communication) {
  return std::max(compute, communication) + 0.1 * std::min(compute, communication);
}

comm::Axes holders_of(const comm::Mesh& mesh, size_t held_by) {
  return held_by == 0 ? mesh.size : mesh.with_same_experts(mesh.size);
}

}  // namespace

// The whole model on one rank of the axes that change what a layer computes.
struct StepTimer::Split {
  Split(const Workload& work, const comm::Mesh& mesh, const ops::KernelChoice& kernels)
      : shard(params::local_shard(work.table, work.rules.is_sharded, mesh, {0, 0, 0, 0, 0})),
        dry_run(work.model, shard, kernels, work.trains()),
        bytes(shard.table.units()),
        first_trained_unit(work.table.first_trainable_unit()) {
    for (const params::Parameter& parameter : shard.table.parameters()) {
      if (!parameter.placement.is_held) continue;
      bytes[parameter.unit][static_cast<size_t>(parameter.placement.held_by)] +=
          bytes_of(parameter, work, static_cast<int64_t>(c10::elementSize(kernels.compute_type)));
    }
  }

  params::LocalShard shard;
  DryRun dry_run;
  std::vector<BytesByHolders> bytes;  // Of each unit.
  int64_t first_trained_unit;
  std::map<int64_t, std::vector<UnitEffort>> efforts;  // By micro-batch size.
};

// Of one pipeline rank. The times are for one micro-batch.
struct StepTimer::Stage {
  double forward = 0;
  double backward = 0;
  double units = 0;
  BytesByHolders bytes;
};

StepTimer::StepTimer(const Workload& work, const backend::Machine& machine, backend::Rates rates)
    : work_(work), machine_(machine), rates_(std::move(rates)) {}

StepTimer::~StepTimer() = default;

StepTimer::Split& StepTimer::split_of(const comm::Mesh& mesh) {
  std::unique_ptr<Split>& split = splits_[{mesh.size.tensor, mesh.size.context, mesh.expert}];
  if (!split) {
    const comm::Mesh alone{.size = {.replicate = mesh.expert, .context = mesh.size.context, .tensor = mesh.size.tensor},
                           .expert = mesh.expert,
                           .sequence_parallel = mesh.sequence_parallel};
    split = std::make_unique<Split>(work_, alone, kernels_on(machine_, work_.config));
  }
  return *split;
}

// A group's members are `spacing` ranks apart. A ring through several hosts uses the network of all its members.
double StepTimer::seconds_of(const comm::Traffic& traffic, int64_t members, int64_t spacing) const {
  if (members == 1) return 0;
  const int64_t in_host = std::max<int64_t>(1, machine_.ranks_per_host / spacing);
  const double bandwidth = members <= in_host
                               ? rates_.within_host
                               : std::min(rates_.within_host, static_cast<double>(in_host) * rates_.between_hosts);
  const double hops = std::min(static_cast<double>(members), 8 * std::log2(members));
  return traffic.bytes / bandwidth + static_cast<double>(traffic.calls) * hops * rates_.message_seconds;
}

StepTimer::Stage StepTimer::stage_of(const Choices& choices, int64_t sequences, const std::vector<int64_t>& units) {
  const comm::Axes& size = choices.mesh.size;
  Split& split = split_of(choices.mesh);
  std::vector<UnitEffort>& efforts = split.efforts[sequences];
  if (efforts.empty()) efforts = split.dry_run.effort(work_.mean_sequence().times(sequences));
  // In an all-to-all, each rank has only its own share of the network.
  const auto all_to_all = [&](const comm::Traffic& traffic, int64_t members, int64_t spacing) {
    return seconds_of(traffic, members,
                      members * spacing > machine_.ranks_per_host ? machine_.ranks_per_host : spacing);
  };
  const auto time = [&](const PassEffort& pass) {
    const ops::Effort& compute = pass.compute;
    return compute.matmul_flops / rates_.matmul + compute.attention_flops / rates_.attention +
           compute.bytes / rates_.memory + compute.calls * rates_.call_seconds +
           seconds_of(pass.tensor, size.tensor, 1) + all_to_all(pass.context, size.context, size.tensor) +
           all_to_all(pass.experts, choices.mesh.expert, size.tensor * size.context);
  };
  Stage stage{.units = static_cast<double>(units.size())};
  for (int64_t recomputed = 0; const int64_t unit : units) {
    const double forward = time(efforts[unit].forward);
    stage.forward += forward;
    stage.backward += efforts[unit].repeats * time(efforts[unit].backward);
    if (work_.table.takes_hidden_states(unit) && unit >= split.first_trained_unit &&
        recomputed++ < choices.recomputed_blocks)
      stage.backward += forward;
    for (size_t held_by = 0; held_by < stage.bytes.size(); ++held_by)
      stage.bytes[held_by] += split.bytes[unit][held_by];
  }
  return stage;
}

// One all-gather or reduce-scatter of a stage along the shard axis, or one all-reduce of its shards among the replicas.
double StepTimer::data_parallel_seconds(const comm::Mesh& mesh, const Stage& stage, bool of_gradients,
                                        bool of_replicas) const {
  const bool is_halved = of_gradients && work_.config.reduces_in_bf16() && machine_.device != backend::DeviceKind::cpu;
  double seconds = 0;
  for (size_t held_by = 0; held_by < stage.bytes.size(); ++held_by) {
    const comm::Axes size = holders_of(mesh, held_by);
    const double bytes =
        (of_gradients ? stage.bytes[held_by].gradients : stage.bytes[held_by].weights) / (is_halved ? 2 : 1);
    if (bytes == 0) continue;
    const int64_t members = of_replicas ? size.replicate * size.context : size.shard;
    const double sent =
        (1 - 1 / static_cast<double>(members)) * (of_replicas ? 2 * bytes / static_cast<double>(size.shard) : bytes);
    const int64_t within = mesh.size.tensor * mesh.size.context;
    const int64_t spacing = !of_replicas ? within * mesh.size.shard / size.shard : mesh.size.tensor * mesh.size.shard;
    seconds += seconds_of({sent, static_cast<int64_t>(stage.units)}, members, spacing);
  }
  return seconds;
}

double StepTimer::seconds(const Choices& choices) {
  const comm::Mesh& mesh = choices.mesh;
  const int64_t own_sequences = divide_rounding_up(work_.config.global_batch_size, mesh.data_ranks());
  const int64_t count = choices.micro_batches(work_.config.global_batch_size),
                sequences = divide_rounding_up(own_sequences, count);
  const auto batches = static_cast<double>(count), ranks = static_cast<double>(mesh.size.pipeline);
  const auto laps = static_cast<double>(mesh.virtual_stages);
  const std::vector<Range> stages = params::pipeline_stages(work_.table, mesh);
  const double hidden_bytes = 4 * work_.mean_sequence().tokens *
                              static_cast<double>(sequences * work_.model.hidden_size) /
                              static_cast<double>(mesh.size.context * (mesh.sequence_parallel ? mesh.size.tensor : 1));
  const double sending = mesh.size.pipeline == 1
                             ? 0
                             : seconds_of({2 * hidden_bytes, 2}, 2, machine_.hosts > 1 ? machine_.ranks_per_host : 1);

  double slowest = 0, mean = 0, after_last = 0;
  for (int64_t rank = 0; rank < mesh.size.pipeline; ++rank) {
    const Stage stage = stage_of(choices, sequences, params::units_of_rank(stages, mesh.size.pipeline, rank));
    ParameterBytes own;  // What the update goes through.
    for (size_t held_by = 0; held_by < stage.bytes.size(); ++held_by) {
      const auto shards = static_cast<double>(holders_of(mesh, held_by).shard);
      const ParameterBytes& bytes = stage.bytes[held_by];
      own += {bytes.weights / (mesh.shards_weights() ? shards : 1), bytes.gradients / shards, bytes.optimizer / shards,
              bytes.muon_flops};
    }
    const double gathering = data_parallel_seconds(mesh, stage, false, false),
                 scattering = data_parallel_seconds(mesh, stage, true, false);
    // Sharded gradients are zeroed and copied for each micro-batch.
    const double zeroing =
        mesh.shards_gradients() ? (stage.bytes[0].gradients + stage.bytes[1].gradients) / rates_.memory : 0;
    const double fetching =
        (mesh.shards_weights() ? gathering : 0) + (choices.offload_params ? own.weights / rates_.offload : 0);
    const double putting =
        (mesh.shards_gradients() ? scattering : 0) + (choices.offload_params ? 2 * own.gradients / rates_.offload : 0);
    const double backward = overlapped(stage.backward + zeroing, fetching + putting);
    const double each = overlapped(stage.forward, fetching) + backward + laps * sending;
    slowest = std::max(slowest, each);
    mean += each / ranks;

    const double summing = data_parallel_seconds(mesh, stage, true, true) + (mesh.shards_gradients() ? 0 : scattering);
    const double sharing = mesh.shards_weights() || stage.bytes[0].gradients == 0 ? 0 : scattering / 2;
    const double update = (3.5 * own.gradients + 2 * own.optimizer) / rates_.memory +
                          own.muon_flops / static_cast<double>(mesh.data_ranks()) / rates_.matmul +
                          (choices.offload_optimizer ? 2 * own.optimizer / rates_.offload : 0);
    after_last = std::max(
        after_last, overlapped(stage.backward + zeroing, fetching + putting + summing) - backward + update + sharing);
  }
  // Each lap takes a rank's micro-batches, or the way round the ring if that is longer.
  const double passes =
      ((laps - 1) * std::max(batches * slowest, ranks * mean) + batches * slowest + (ranks - 1) * mean) / laps;
  return passes + after_last;
}

int64_t StepTimer::least_resident_bytes(const Choices& choices) {
  const comm::Mesh& mesh = choices.mesh;
  double bytes = 0;
  for (const BytesByHolders& unit : split_of(mesh).bytes) {
    for (size_t held_by = 0; held_by < unit.size(); ++held_by) {
      const auto shards = static_cast<double>(holders_of(mesh, held_by).shard);
      if (!choices.offload_optimizer) bytes += unit[held_by].optimizer / shards;
      if (choices.offload_params) continue;
      bytes += unit[held_by].weights / (mesh.shards_weights() ? shards : 1) +
               unit[held_by].gradients / (mesh.shards_gradients() ? shards : 1);
    }
  }
  return std::llround(bytes / static_cast<double>(mesh.size.pipeline));
}

double flops_per_step(const Workload& work) {
  const MeanSequence mean = work.mean_sequence();
  const auto document =
      static_cast<int32_t>(std::clamp<double>(std::round(mean.document), 1, std::numeric_limits<int32_t>::max()));
  const DryRun dry_run(work.model, work.table);
  const auto flops = [&](int64_t targets) { return dry_run.training_flops(std::array{0, document}, targets); };
  const double of_blocks = flops(0), tokens = mean.distinct_tokens > 0 ? mean.distinct_tokens : mean.tokens;
  double of_tower = 0;
  if (work.table.trains_tower()) {
    for (const std::vector<UnitEffort> efforts = dry_run.effort(mean.times(1));
         const UnitEffort& unit : std::span(efforts).first(work.table.embedding_unit())) {
      for (const ops::Effort& pass : {unit.forward.compute, unit.backward.compute})
        of_tower += pass.matmul_flops + pass.attention_flops;
    }
  }
  return static_cast<double>(work.config.global_batch_size) *
         (of_tower + tokens / document * of_blocks + mean.targets * (flops(1) - of_blocks));
}

}  // namespace drover::plan
