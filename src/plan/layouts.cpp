#include "plan/layouts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "config/step_sequences.h"

namespace drover::plan {
namespace {

struct AxisKey {
  const char* name;
  std::optional<int64_t> config::Config::* written;
  int64_t comm::Axes::* size;
};

constexpr auto axis_keys = std::to_array<AxisKey>({
    {"dp_replicate_size", &config::Config::dp_replicate_size, &comm::Axes::replicate},
    {"dp_shard_size", &config::Config::dp_shard_size, &comm::Axes::shard},
    {"tensor_parallel_size", &config::Config::tensor_parallel_size, &comm::Axes::tensor},
    {"context_parallel_size", &config::Config::context_parallel_size, &comm::Axes::context},
    {"pipeline_parallel_size", &config::Config::pipeline_parallel_size, &comm::Axes::pipeline},
});

constexpr const char* expert_key = "expert_parallel_size";
constexpr int64_t most_ranks = int64_t{1} << 24;

comm::Axes written_sizes(const config::Config& config) {
  comm::Axes size;
  for (int64_t product = 1; const AxisKey& key : axis_keys) {
    size.*key.size = (config.*key.written).value_or(1);
    if (size.*key.size > most_ranks / product) {
      throw InputError(config.place_of(key.name), fmt::format("`{}` makes over {} ranks", key.name, most_ranks),
                       "Lower it");
    }
    product *= size.*key.size;
  }
  return size;
}

bool has_written_data_ranks(const config::ParallelConfig& config) {
  return config.dp_replicate_size && (config.dp_shard_size || config.zero_stage == 0);
}

bool suits(const comm::Axes& size, const model::ModelSpec& model, const params::ParameterTable& table) {
  return size.tensor <= (model.allows_tensor_parallel() ? params::most_tensor_ranks(table) : 1) &&
         size.pipeline <= table.block_units().count && (size.context == 1 || model.capabilities().context_parallel);
}

// Whether a rank's columns of a trained matrix would start inside a block of 8-bit moments.
bool cuts_moment_blocks(int64_t ranks, const params::ParameterTable& table) {
  for (const params::Dimension& dimension : table.split_dimensions()) {
    const auto is_cut = [&](const params::Parameter& parameter) {
      return parameter.trainable && parameter.columns == dimension;
    };
    if (ranks == 1 || std::ranges::none_of(table.parameters(), is_cut)) continue;
    for (int64_t rank = 1; rank < ranks; ++rank) {
      if (dimension.part(ranks, rank).first % kernels::moment_block != 0) return true;
    }
  }
  return false;
}

bool cuts_moment_blocks(int64_t ranks, const Workload& work) {
  const auto cuts = [&](const PlannedModel& it) { return it.is_trained && cuts_moment_blocks(ranks, it.table); };
  return work.trains() && work.config.optimizer == config::OptimizerKind::adamw_8bit &&
         (cuts_moment_blocks(ranks, work.table) || std::ranges::any_of(work.auxiliary_models, cuts));
}

bool suits(const comm::Axes& size, const Workload& work) {
  return suits(size, work.model, work.table) && (size.tensor == 1 || !work.config.qat.is_on()) &&
         (size.context == 1 || !work.config.has_rollouts()) &&
         std::ranges::all_of(work.auxiliary_models,
                             [&](const PlannedModel& it) { return suits(size, it.model, it.table); }) &&
         !cuts_moment_blocks(size.tensor, work);
}

// What is wrong with `expert_parallel_size` on any number of ranks.
std::optional<std::string> expert_split_problem(const Workload& work) {
  const int64_t expert = work.config.expert_parallel_size.value_or(1);
  if (expert > std::max<int64_t>(1, work.table.experts()))
    return fmt::format("`{}` is {}, and a block has {} experts", expert_key, expert, work.table.experts());
  const int64_t data_ranks = comm::Mesh{written_sizes(work.config)}.data_ranks();
  if (!has_written_data_ranks(work.config) || data_ranks % expert == 0) return std::nullopt;
  return fmt::format("`{}` is {}, which does not divide the {} data-parallel ranks", expert_key, expert, data_ranks);
}

std::vector<comm::Mesh> all_meshes(int64_t ranks, const Workload& work) {
  std::vector<comm::Mesh> meshes;
  for (const int64_t pipeline : divisors(ranks)) {
    for (const int64_t tensor : divisors(ranks / pipeline)) {
      for (const int64_t context : divisors(ranks / pipeline / tensor)) {
        if (!suits({.pipeline = pipeline, .context = context, .tensor = tensor}, work)) continue;
        const int64_t data = ranks / pipeline / tensor / context;
        for (const int64_t shard : divisors(data)) meshes.push_back({{pipeline, data / shard, shard, context, tensor}});
      }
    }
  }
  return meshes;
}

[[noreturn]] void refuse(const Workload& work, int64_t ranks, const char* key, const std::string& problem) {
  const config::Config& config = work.config;
  const comm::Axes written = written_sizes(config);
  const auto distance = [&](const comm::Mesh& mesh) {
    double sum = 0;
    for (const AxisKey& axis : axis_keys) {
      const bool is_data = axis.size == &comm::Axes::replicate || axis.size == &comm::Axes::shard;
      const double weight = config.*axis.written ? 1 : is_data ? 0.01 : 0.5;
      sum += weight *
             std::abs(std::log(static_cast<double>(mesh.size.*axis.size) / static_cast<double>(written.*axis.size)));
    }
    return sum;
  };
  std::vector<comm::Mesh> nearest = all_meshes(ranks, work);
  std::erase_if(nearest, [&](const comm::Mesh& mesh) { return config.zero_stage == 0 && mesh.size.shard > 1; });
  const int64_t expert = config.expert_parallel_size.value_or(1);
  for (comm::Mesh& mesh : nearest) {
    for (const int64_t count : divisors(mesh.data_ranks())) {
      if (count <= std::min(expert, work.table.experts())) mesh.expert = count;
    }
  }
  std::ranges::stable_sort(nearest, {}, distance);
  nearest.resize(std::min<size_t>(nearest.size(), 3));
  std::vector<std::string> lines;
  std::ranges::transform(nearest, std::back_inserter(lines), describe_mesh);
  const std::string launch = suits(written, work) && !expert_split_problem(work)
                                 ? fmt::format("Start {0} ranks with `--nproc {0}`, or use", written_ranks(config))
                                 : "Use";
  throw InputError(config.place_of(key), problem,
                   fmt::format("{} one of the nearest layouts that work: {}", launch, fmt::join(lines, "; or ")));
}

void check_suits(const Workload& work, int64_t ranks, const model::ModelSpec& model,
                 const params::ParameterTable& table, std::string_view name) {
  const comm::Axes size = written_sizes(work.config);
  if (const int64_t most = params::most_tensor_ranks(table); size.tensor > most) {
    refuse(work, ranks, "tensor_parallel_size",
           fmt::format("`tensor_parallel_size` is {}, and the {}'s heads and widths allow at most {}", size.tensor,
                       name, most));
  }
  if (size.pipeline > table.block_units().count) {
    refuse(work, ranks, "pipeline_parallel_size",
           fmt::format("`pipeline_parallel_size` is {}, and the {} has {} blocks", size.pipeline, name,
                       table.block_units().count));
  }
  if (const int64_t laps = work.config.virtual_pipeline_size.value_or(1);
      size.pipeline > 1 && laps > table.block_units().count / size.pipeline) {
    throw InputError(work.config.place_of("virtual_pipeline_size"),
                     fmt::format("`virtual_pipeline_size` is {} on {} pipeline ranks, and the {} has only {} blocks",
                                 laps, size.pipeline, name, table.block_units().count),
                     fmt::format("Set it to {} or less", table.block_units().count / size.pipeline));
  }
  if (size.context > 1 && !model.capabilities().context_parallel) {
    refuse(
        work, ranks, "context_parallel_size",
        fmt::format("`context_parallel_size` is {}, but the {} ({}) has layers that need a whole document on one rank",
                    size.context, name, model.family));
  }
}

void check_written_layout(const Workload& work, int64_t ranks) {
  const config::Config& config = work.config;
  const comm::Axes size = written_sizes(config);
  check_suits(work, ranks, work.model, work.table, "model");
  for (const PlannedModel& auxiliary : work.auxiliary_models)
    check_suits(work, ranks, auxiliary.model, auxiliary.table, auxiliary.name);
  if (cuts_moment_blocks(size.tensor, work)) {
    refuse(
        work, ranks, "tensor_parallel_size",
        fmt::format("`tensor_parallel_size` is {}, which cuts through the blocks of {} columns that `adamw_8bit` has, "
                    "and `adamw` has not",
                    size.tensor, kernels::moment_block));
  }
  if (const auto problem = expert_split_problem(work)) refuse(work, ranks, expert_key, *problem);
  const bool is_complete = has_written_data_ranks(config);
  const int64_t written = written_ranks(config);
  if (is_complete ? ranks == written : ranks % written == 0) return;
  const auto* first =
      std::ranges::find_if(axis_keys, [&](const AxisKey& key) { return (config.*key.written).has_value(); });
  refuse(work, ranks, first == axis_keys.end() ? expert_key : first->name,
         fmt::format("the layout ({}) takes {}{} ranks, and the job has {}",
                     describe_mesh({.size = size, .expert = config.expert_parallel_size.value_or(1)}),
                     is_complete ? "" : "a multiple of ", written, ranks));
}

// Fills the data-parallel axes beside the others of `mesh`, from the least sharding to the most.
std::vector<comm::Mesh> data_parallel_options(const config::Config& config, const backend::Machine& machine,
                                              comm::Mesh mesh) {
  comm::Axes& size = mesh.size;
  const int64_t data = machine.ranks / (size.tensor * size.context * size.pipeline);
  const int64_t within_host =
      std::gcd(data, std::max<int64_t>(1, machine.ranks_per_host / (size.tensor * size.context)));
  // In fp32, it would send more than the all-reduces that it replaces.
  mesh.sequence_parallel = size.tensor > 1 && (config.sequence_parallel == config::Toggle::automatic
                                                   ? machine.precision(config) != backend::Precision::fp32
                                                   : config.sequence_parallel == config::Toggle::on);
  const auto sharded = [&](int64_t shard, int64_t stage) {
    size.shard = shard;
    size.replicate = data / shard;
    mesh.zero_stage = stage;
    return mesh;
  };
  const int64_t stage = config.zero_stage.value_or(3);
  if (config.dp_shard_size) return {sharded(*config.dp_shard_size, stage)};
  if (config.dp_replicate_size) return {sharded(data / *config.dp_replicate_size, stage)};
  if (config.zero_stage) return {sharded(stage == 0 ? 1 : config.shard_within_hosts ? within_host : data, stage)};
  if (data == 1) return {sharded(1, 0)};
  std::vector<comm::Mesh> options = {sharded(1, 0), sharded(data, 1)};
  if (within_host > 1 && within_host < data) options.push_back(sharded(within_host, 3));
  options.push_back(sharded(data, 3));
  return options;
}

comm::Mesh written_mesh(const config::Config& config) {
  const comm::Axes size = written_sizes(config);
  return {.size = size,
          .expert = config.expert_parallel_size.value_or(1),
          .virtual_stages = size.pipeline > 1 ? config.virtual_pipeline_size.value_or(1) : 1};
}

// The sizes of the axes that split one sequence's work, where the config leaves them open.
std::vector<comm::Axes> model_parallel_sizes(const Workload& work, const backend::Machine& machine) {
  const config::Config& config = work.config;
  const auto written_or = [](std::optional<int64_t> written, const std::vector<int64_t>& open) {
    return written ? std::vector{*written} : open;
  };
  const int64_t data_multiple = std::lcm(config.dp_replicate_size.value_or(1) * config.dp_shard_size.value_or(1),
                                         config.expert_parallel_size.value_or(1));
  // Models share weights according to their stages, which is settled before the plan.
  const bool may_pipeline = work.auxiliary_models.empty() && !config.has_rollouts();
  const int64_t useful_context =
      work.main_shapes().begin()->second.tokens / backend::traits_of(machine.device).fewest_tokens;
  std::vector<comm::Axes> all;
  for (const int64_t pipeline : written_or(config.pipeline_parallel_size, divisors(may_pipeline ? machine.ranks : 1))) {
    for (const int64_t tensor :
         written_or(config.tensor_parallel_size, divisors(std::gcd(machine.ranks, machine.ranks_per_host)))) {
      bool is_busy = false;
      for (const int64_t context : written_or(config.context_parallel_size, divisors(machine.ranks))) {
        const comm::Axes size{.pipeline = pipeline, .context = context, .tensor = tensor};
        const int64_t data = machine.ranks / (pipeline * tensor * context);
        if (is_busy && context > useful_context) break;
        if (data * pipeline * tensor * context != machine.ranks || data % data_multiple != 0 || !suits(size, work))
          continue;
        all.push_back(size);
        is_busy = data <= config.sequences_per_update();
      }
    }
  }
  return all;
}

}  // namespace

int64_t written_ranks(const config::Config& config) {
  const comm::Mesh mesh{written_sizes(config)};
  const int64_t expert =
      has_written_data_ranks(config) ? 1 : std::min(config.expert_parallel_size.value_or(1), most_ranks);
  return mesh.ranks() / mesh.data_ranks() * std::lcm(mesh.data_ranks(), expert);
}

void scale_batch_to_ranks(int64_t ranks, config::Config& config) {
  if (config.is_set("global_batch_size")) return;
  const std::optional<int64_t> sequences = config::step_sequences_on(ranks, config);
  if (!sequences) throw InputError({config.file}, "a step would have too many rows", "Set `global_batch_size`");
  config.global_batch_size = *sequences;
}

int64_t idle_ranks(const comm::Mesh& mesh, const config::Config& config) {
  return std::max<int64_t>(0, mesh.data_ranks() - config.sequences_per_update()) * (mesh.ranks() / mesh.data_ranks());
}

comm::Mesh most_sharded_layout(const Workload& work, const backend::Machine& machine) {
  check_written_layout(work, machine.ranks);
  return data_parallel_options(work.config, machine, written_mesh(work.config)).back();
}

std::vector<comm::Mesh> layout_options(const Workload& work, const backend::Machine& machine) {
  const config::Config& config = work.config;
  check_written_layout(work, machine.ranks);
  const comm::Mesh written = written_mesh(config);
  std::vector<comm::Mesh> options = data_parallel_options(config, machine, written);
  const bool has_keys =
      std::ranges::any_of(axis_keys, [&](const AxisKey& key) { return (config.*key.written).has_value(); }) ||
      config.zero_stage || config.expert_parallel_size > 1;
  const bool idles = work.trains() && idle_ranks(options.front(), config) > 0;
  if (has_written_data_ranks(config) || (has_keys && !idles)) return options;

  for (const comm::Axes& size : model_parallel_sizes(work, machine)) {
    const int64_t within = size.tensor * size.context, data = machine.ranks / (within * size.pipeline);
    const int64_t most_experts = std::gcd(data, std::max<int64_t>(1, work.table.experts()));
    std::set<int64_t> experts = {written.expert},
                      laps = {size.pipeline > 1 ? config.virtual_pipeline_size.value_or(1) : 1};
    if (!has_keys && !config.expert_parallel_size && work.auxiliary_models.empty())
      experts.insert({most_experts, std::gcd(most_experts, std::max<int64_t>(1, machine.ranks_per_host / within))});
    if (size.pipeline > 1 && !config.virtual_pipeline_size && work.auxiliary_models.empty()) laps.insert({2, 4});
    for (const int64_t expert : experts) {
      for (const int64_t virtual_stages : laps) {
        if (virtual_stages > work.table.block_units().count / size.pipeline) continue;
        for (const comm::Mesh& mesh : data_parallel_options(
                 config, machine, {.size = size, .expert = expert, .virtual_stages = virtual_stages})) {
          if (std::ranges::count(options, mesh) == 0) options.push_back(mesh);
        }
      }
    }
  }
  return options;
}

std::string describe_mesh(const comm::Mesh& mesh) {
  std::vector<std::string> parts;
  for (const AxisKey& key : axis_keys) {
    if (mesh.size.*key.size > 1) parts.push_back(fmt::format("{}: {}", key.name, mesh.size.*key.size));
  }
  if (mesh.virtual_stages > 1) parts.push_back(fmt::format("virtual_pipeline_size: {}", mesh.virtual_stages));
  if (mesh.sequence_parallel) parts.emplace_back("sequence_parallel: true");
  if (mesh.expert > 1) parts.push_back(fmt::format("{}: {}", expert_key, mesh.expert));
  if (mesh.size.shard > 1 && mesh.zero_stage < 3) parts.push_back(fmt::format("zero_stage: {}", mesh.zero_stage));
  return parts.empty() ? "every size 1" : fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace drover::plan
