#include "plan/fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

#include "base/words.h"
#include "plan/layouts.h"

namespace drover {
namespace {

bool allows(Toggle setting, bool value) { return setting == Toggle::automatic || value == (setting == Toggle::on); }

// Those that the config allows, from the least traffic to the most.
std::vector<Choices> offload_options(const Workload& work) {
  const Config& config = work.config;
  const Toggle optimizer = work.trains() ? config.offload_optimizer : Toggle::off;
  const Toggle activations = work.trains() ? config.activation_offloading : Toggle::off;
  std::vector<Choices> options;
  for (int bits = 0; bits < 8; ++bits) {
    const Choices option{.offload_optimizer = (bits & 1) != 0,
                         .offload_activations = (bits & 2) != 0,
                         .offload_params = (bits & 4) != 0};
    if (allows(optimizer, option.offload_optimizer) && allows(activations, option.offload_activations) &&
        allows(config.offload_params, option.offload_params)) {
      options.push_back(option);
    }
  }
  return options;
}

struct MicroBatchOptions {
  std::vector<int64_t> efficient;  // Largest first, and never empty.
  std::vector<int64_t> small;      // So few tokens that recomputing costs less. It starts with the last of the above.
};

MicroBatchOptions micro_batch_options(const Workload& work, const Machine& machine, const Mesh& mesh) {
  const int64_t rows = divide_rounding_up(rows_per_update(work.config), mesh.data_ranks());
  const int64_t configured = std::min(work.config.micro_batch_size, rows);
  if (!work.config.micro_batch_is_open) return {{configured}, {configured}};
  // A pipeline idles unless it has several micro-batches for each stage.
  const int64_t most_rows = mesh.size.pipeline > 1 ? divide_rounding_up(rows, 4 * mesh.size.pipeline) : rows;
  const bool on_cpu = machine.device == DeviceKind::cpu;
  const int64_t fewest_tokens = on_cpu ? 512 : 2048;
  const int64_t most_tokens = on_cpu ? 8192 : 16384;  // More would cost memory and gain no speed.
  MicroBatchOptions options;
  for (const auto& [size, shape] : std::views::reverse(work.main_shapes())) {
    if ((shape.tokens > most_tokens * mesh.size.context || size > most_rows) && size > 1) continue;
    (options.efficient.empty() || shape.tokens >= fewest_tokens ? options.efficient : options.small).push_back(size);
  }
  options.small.insert(options.small.begin(), options.efficient.back());
  return options;
}

// How far a run is from fitting.
std::pair<Shortage, int64_t> distance(const Fit& fit) {
  if (fit.shortage == Shortage::offload_disk) return {fit.shortage, fit.memory.disk_bytes};
  return {fit.shortage, (fit.shortage == Shortage::host_memory ? fit.memory.host : fit.memory.device).total()};
}

class Search {
 public:
  Search(const Workload& work, const Machine& machine)
      : work_(work), machine_(machine), planner_(work, machine), layouts_(layout_options(work, machine)) {
    leanest_ = {layouts_.fast.back()};
    leanest_.insert(leanest_.end(), layouts_.lean.begin(), layouts_.lean.end());
  }

  Fit run() {
    std::optional<Choices> found = first_that_fits();
    if (found && work_.config.has_rollouts()) widen_rollouts(*found);
    Fit fit = found ? judge(*found, planner_.plan(*found)) : closest();
    if (layouts_.fast.size() + layouts_.lean.size() == 1) return fit;
    const Choices whole = leanest_batches({.mesh = layouts_.fast.front()}, Recompute::fewest);
    fit.layout_reason = fit.choices.mesh == whole.mesh ? "a whole copy fits on each data-parallel rank"
                                                       : fmt::format("with a whole copy, a rank would need {}",
                                                                     format_bytes(planner_.plan(whole).device.total()));
    return fit;
  }

  bool can_fit() {
    return std::ranges::any_of(leanest_choices(), [&](const Choices& choices) { return fits(choices); });
  }

 private:
  enum class Recompute { fewest, most };  // That the config allows.

  int64_t blocks_for(const Mesh& mesh, Recompute amount) const {
    const Toggle setting = work_.config.gradient_checkpointing;
    if (!work_.trains() || setting == Toggle::off || (setting == Toggle::automatic && amount == Recompute::fewest))
      return 0;
    int64_t blocks = 0;
    const auto raise = [&](const ModelDescription& model, const ParameterTable& table) {
      for (int64_t stage = 0; stage < mesh.size.pipeline; ++stage)
        blocks = std::max(blocks, recomputable_blocks(table, stage_units(model, mesh.size.pipeline, stage)).count);
    };
    raise(work_.model, work_.table);
    for (const PlannedModel& companion : work_.companions) {
      if (companion.is_trained) raise(companion.model, companion.table);
    }
    return blocks;
  }

  Choices leanest_batches(Choices choices, Recompute amount) const {
    choices.micro_batch_size = micro_batch_options(work_, machine_, choices.mesh).small.back();
    choices.recomputed_blocks = blocks_for(choices.mesh, amount);
    return choices;
  }

  std::vector<Choices> leanest_choices() const {
    std::vector<Choices> all;
    for (const Mesh& mesh : leanest_) {
      const Choices lean = leanest_batches({.mesh = mesh}, Recompute::most);
      for (const Choices& option : offload_options(work_)) all.push_back(with_offloading(lean, option));
    }
    return all;
  }

  static Choices with_offloading(Choices choices, const Choices& option) {
    choices.offload_optimizer = option.offload_optimizer;
    choices.offload_activations = option.offload_activations;
    choices.offload_params = option.offload_params;
    return choices;
  }

  std::optional<Choices> first_that_fits() {
    // Offloading that was not asked for is a last resort, and sharding leaves each rank the least of it.
    std::span<const Mesh> meshes = layouts_.fast;
    for (Choices choices : offload_options(work_)) {
      for (const Mesh& mesh : std::exchange(meshes, meshes.last(1))) {
        choices.mesh = mesh;
        choices.recomputed_blocks = blocks_for(mesh, Recompute::fewest);
        for (const int64_t size : micro_batch_options(work_, machine_, mesh).efficient) {
          choices.micro_batch_size = size;
          if (fits(choices)) return choices;
        }
      }
      for (const Mesh& mesh : leanest_) {
        choices.mesh = mesh;
        if (fit_by_recomputing(choices)) return choices;
      }
    }
    return std::nullopt;
  }

  // If it succeeds, `choices` has the largest small micro-batch that can fit, and the fewest blocks for that.
  bool fit_by_recomputing(Choices& choices) {
    const int64_t fewest = blocks_for(choices.mesh, Recompute::fewest);
    const int64_t most = blocks_for(choices.mesh, Recompute::most);
    const auto too_few = [&](int64_t count) {
      choices.recomputed_blocks = count;
      return !fits(choices);
    };
    for (const int64_t size : micro_batch_options(work_, machine_, choices.mesh).small) {
      choices.micro_batch_size = size;
      if (too_few(most)) continue;
      const auto counts = std::views::iota(fewest, most);
      choices.recomputed_blocks = fewest + (std::ranges::partition_point(counts, too_few) - counts.begin());
      return true;
    }
    return false;
  }

  // Generation has a peak of its own, so its batch takes what the other choices leave.
  void widen_rollouts(Choices& choices) {
    const int64_t most = work_.config.trl.rollout_batch_size.value_or(machine_.device == DeviceKind::cpu ? 64 : 256);
    const int64_t rows = divide_rounding_up(work_.config.global_batch_size, choices.mesh.data_ranks());
    int64_t& size = choices.rollout_batch_size;
    for (size = std::min(most, rows); size > 1 && !fits(choices);) size = divide_rounding_up(size, 2);
  }

  Fit closest() {
    std::vector<Fit> bounds;
    for (const Choices& choices : leanest_choices()) bounds.push_back(judge(choices, planner_.lower_bound(choices)));
    std::ranges::stable_sort(bounds, {}, distance);
    std::optional<Fit> best;
    for (const Fit& bound : bounds) {
      if (best && distance(bound) >= distance(*best)) break;
      Fit fit = judge(bound.choices, planner_.plan(bound.choices));
      if (!best || distance(fit) < distance(*best)) best = std::move(fit);
    }
    return best.value();
  }

  bool fits(const Choices& choices) {
    return judge(choices, planner_.lower_bound(choices)).fits() && judge(choices, planner_.plan(choices)).fits();
  }

  Fit judge(const Choices& choices, MemoryPlan memory) const {
    Fit fit{choices, std::move(memory)};
    const auto check = [&](Shortage shortage, int64_t bytes, std::optional<int64_t> limit) {
      if (bytes > 0 && bytes > limit.value_or(bytes)) fit.shortage = shortage;
    };
    check(Shortage::offload_disk, fit.memory.disk_bytes, machine_.offload_disk);
    check(Shortage::host_memory, fit.memory.host.total(), machine_.host_memory);
    check(Shortage::rank_memory, fit.memory.device.total(), machine_.rank_memory);
    return fit;
  }

  const Workload& work_;
  const Machine& machine_;
  MemoryPlanner planner_;
  LayoutOptions layouts_;
  std::vector<Mesh> leanest_;
};

}  // namespace

Fit fit_run(const Workload& work, const Machine& machine) { return Search(work, machine).run(); }

bool can_fit(const Workload& work, const Machine& machine) { return Search(work, machine).can_fit(); }

}  // namespace drover
