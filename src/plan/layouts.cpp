#include "plan/layouts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <cmath>
#include <numeric>

#include "config/step_rows.h"

namespace drover {
namespace {

struct AxisKey {
  const char* name;
  std::optional<int64_t> Config::* written;
  int64_t Axes::* size;
};

constexpr auto axis_keys = std::to_array<AxisKey>({
    {"dp_replicate_size", &Config::dp_replicate_size, &Axes::replicate},
    {"dp_shard_size", &Config::dp_shard_size, &Axes::shard},
    {"tensor_parallel_size", &Config::tensor_parallel_size, &Axes::tensor},
    {"context_parallel_size", &Config::context_parallel_size, &Axes::context},
    {"pipeline_parallel_size", &Config::pipeline_parallel_size, &Axes::pipeline},
});

constexpr const char* expert_key = "expert_parallel_size";
constexpr int64_t most_ranks = int64_t{1} << 24;

Axes written_sizes(const Config& config) {
  Axes size;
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

bool has_written_data_ranks(const Config& config) {
  return config.dp_replicate_size && (config.dp_shard_size || config.zero_stage == 0);
}

int64_t most_tensor_ranks(const ModelDescription& model) {
  return std::min(
      {model.heads, model.mlp_width, model.vocabulary, model.experts.count > 0 ? model.experts.width : model.heads});
}

bool suits(const Axes& size, const ModelDescription& model) {
  return size.tensor <= most_tensor_ranks(model) && size.pipeline <= std::ssize(model.blocks);
}

// Whether a rank's columns of a trained matrix would start inside a block of 8-bit moments.
bool cuts_moment_blocks(int64_t ranks, const ModelDescription& model, const ParameterTable& table) {
  for (const Split split : {Split::query, Split::mlp, Split::expert}) {
    const auto is_cut = [&](const Parameter& row) { return row.trainable && row.column_split == split; };
    if (ranks == 1 || std::ranges::none_of(table.rows(), is_cut)) continue;
    for (int64_t rank = 1; rank < ranks; ++rank) {
      const int64_t first = split == Split::query ? head_share(model, ranks, rank).query.first * model.head_size
                                                  : even_share(width_of(model, split), ranks, rank).first;
      if (first % kernels::moment_block != 0) return true;
    }
  }
  return false;
}

bool cuts_moment_blocks(int64_t ranks, const Workload& work) {
  const auto cuts = [&](const PlannedModel& it) {
    return it.is_trained && cuts_moment_blocks(ranks, it.model, it.table);
  };
  return work.trains() && work.config.optimizer == OptimizerKind::adamw_8bit &&
         (cuts_moment_blocks(ranks, work.model, work.table) || std::ranges::any_of(work.companions, cuts));
}

bool suits(const Axes& size, const Workload& work) {
  return suits(size, work.model) && (size.context == 1 || !work.config.has_rollouts()) &&
         (size.tensor == 1 || !work.config.qat.is_on()) &&
         std::ranges::all_of(work.companions, [&](const PlannedModel& it) { return suits(size, it.model); }) &&
         !cuts_moment_blocks(size.tensor, work);
}

// What is wrong with `expert_parallel_size` on any number of ranks.
std::optional<std::string> expert_split_problem(const Workload& work) {
  const int64_t expert = work.config.expert_parallel_size.value_or(1);
  if (expert > std::max<int64_t>(1, work.model.experts.count))
    return fmt::format("`{}` is {}, and a block has {} experts", expert_key, expert, work.model.experts.count);
  const int64_t data_ranks = Mesh{written_sizes(work.config)}.data_ranks();
  if (!has_written_data_ranks(work.config) || data_ranks % expert == 0) return std::nullopt;
  return fmt::format("`{}` is {}, which does not divide the {} data-parallel ranks", expert_key, expert, data_ranks);
}

std::vector<Mesh> all_meshes(int64_t ranks, const Workload& work) {
  std::vector<Mesh> meshes;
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
  const Config& config = work.config;
  const Axes written = written_sizes(config);
  const auto distance = [&](const Mesh& mesh) {
    double sum = 0;
    for (const AxisKey& axis : axis_keys) {
      const bool is_data = axis.size == &Axes::replicate || axis.size == &Axes::shard;
      const double weight = config.*axis.written ? 1 : is_data ? 0.01 : 0.5;
      sum += weight *
             std::abs(std::log(static_cast<double>(mesh.size.*axis.size) / static_cast<double>(written.*axis.size)));
    }
    return sum;
  };
  std::vector<Mesh> nearest = all_meshes(ranks, work);
  std::erase_if(nearest, [&](const Mesh& mesh) { return config.zero_stage == 0 && mesh.size.shard > 1; });
  const int64_t expert = config.expert_parallel_size.value_or(1);
  for (Mesh& mesh : nearest) {
    for (const int64_t count : divisors(mesh.data_ranks())) {
      if (count <= std::min(expert, work.model.experts.count)) mesh.expert = count;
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

void check_suits(const Workload& work, int64_t ranks, const ModelDescription& model, std::string_view name) {
  const Axes size = written_sizes(work.config);
  if (size.tensor > most_tensor_ranks(model)) {
    refuse(work, ranks, "tensor_parallel_size",
           fmt::format("`tensor_parallel_size` is {}, and the {}'s heads and widths allow at most {}", size.tensor,
                       name, most_tensor_ranks(model)));
  }
  if (!suits(size, model)) {
    refuse(work, ranks, "pipeline_parallel_size",
           fmt::format("`pipeline_parallel_size` is {}, and the {} has {} blocks", size.pipeline, name,
                       model.blocks.size()));
  }
}

void check_written_layout(const Workload& work, int64_t ranks) {
  const Config& config = work.config;
  const Axes size = written_sizes(config);
  check_suits(work, ranks, work.model, "model");
  for (const PlannedModel& companion : work.companions) check_suits(work, ranks, companion.model, companion.name);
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

// Fills the data-parallel axes beside `size`'s others.
std::vector<Mesh> data_parallel_options(const Config& config, const Machine& machine, Axes size) {
  const int64_t data = machine.ranks / (size.tensor * size.context * size.pipeline);
  const int64_t within_host =
      std::gcd(data, std::max<int64_t>(1, machine.ranks_per_host / (size.tensor * size.context)));
  const auto sharded = [&](int64_t shard, int64_t stage) {
    size.shard = shard;
    size.replicate = data / shard;
    return Mesh{size, stage, config.expert_parallel_size.value_or(1)};
  };
  const int64_t stage = config.zero_stage.value_or(3);
  if (config.dp_shard_size) return {sharded(*config.dp_shard_size, stage)};
  if (config.dp_replicate_size) return {sharded(data / *config.dp_replicate_size, stage)};
  if (config.zero_stage) return {sharded(stage == 0 ? 1 : config.shard_within_hosts ? within_host : data, stage)};
  if (data == 1) return {sharded(1, 0)};
  std::vector<Mesh> options = {sharded(1, 0), sharded(data, 1)};
  if (within_host > 1 && within_host < data) options.push_back(sharded(within_host, 3));
  options.push_back(sharded(data, 3));
  return options;
}

}  // namespace

int64_t written_ranks(const Config& config) {
  const Mesh mesh{written_sizes(config)};
  const int64_t expert =
      has_written_data_ranks(config) ? 1 : std::min(config.expert_parallel_size.value_or(1), most_ranks);
  return mesh.ranks() / mesh.data_ranks() * std::lcm(mesh.data_ranks(), expert);
}

void scale_batch_to_ranks(int64_t ranks, Config& config) {
  if (config.is_set("global_batch_size")) return;
  const std::optional<int64_t> rows = step_rows_on(ranks, config);
  if (!rows) throw InputError({config.file}, "a step would have too many rows", "Set `global_batch_size`");
  config.global_batch_size = *rows;
}

LayoutOptions layout_options(const Workload& work, const Machine& machine) {
  const Config& config = work.config;
  check_written_layout(work, machine.ranks);
  LayoutOptions options{data_parallel_options(config, machine, written_sizes(config))};
  if (std::ranges::any_of(axis_keys, [&](const AxisKey& key) { return (config.*key.written).has_value(); }) ||
      config.zero_stage || config.expert_parallel_size > 1) {
    return options;
  }
  // Sharding leaves a rank a whole micro-batch's activations, and a whole block's weights while it runs.
  for (const int64_t count : divisors(std::gcd(machine.ranks, machine.ranks_per_host))) {
    for (const Axes& size : {Axes{.tensor = count}, Axes{.context = count}}) {
      if (count > 1 && suits(size, work)) options.lean.push_back(data_parallel_options(config, machine, size).back());
    }
  }
  return options;
}

std::string describe_mesh(const Mesh& mesh) {
  std::vector<std::string> parts;
  for (const AxisKey& key : axis_keys) {
    if (mesh.size.*key.size > 1) parts.push_back(fmt::format("{}: {}", key.name, mesh.size.*key.size));
  }
  if (mesh.expert > 1) parts.push_back(fmt::format("{}: {}", expert_key, mesh.expert));
  if (mesh.size.shard > 1 && mesh.zero_stage < 3) parts.push_back(fmt::format("zero_stage: {}", mesh.zero_stage));
  return parts.empty() ? "every size 1" : fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace drover
