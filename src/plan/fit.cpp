#include "plan/fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <span>
#include <utility>

#include "base/words.h"
#include "plan/layouts.h"
#include "plan/step_time.h"

namespace drover::plan {
namespace {

bool allows(config::Toggle setting, bool value) {
  return setting == config::Toggle::automatic || value == (setting == config::Toggle::on);
}

// Those that the config allows, from the least traffic to the most.
std::vector<Choices> offload_options(const Workload& work) {
  const config::Config& config = work.config;
  const config::Toggle optimizer = work.trains() ? config.offload_optimizer : config::Toggle::off;
  const config::Toggle activations = work.trains() ? config.activation_offloading : config::Toggle::off;
  std::vector<Choices> options;
  for (int bits = 0; bits < 8; ++bits) {
    const Choices option{.offload_optimizer = (bits & 1) != 0,
                         .offload_activations = (bits & 2) != 0,
                         .offload_params = (bits & 4) != 0,
                         .merges_lora = config.trl.merge_lora == config::Toggle::on};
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

MicroBatchOptions micro_batch_options(const Workload& work, const backend::Machine& machine, const comm::Mesh& mesh) {
  const int64_t sequences = divide_rounding_up(work.config.sequences_per_update(), mesh.data_ranks());
  const int64_t configured = std::min(work.config.micro_batch_size, sequences);
  if (!work.config.micro_batch_is_open) return {{configured}, {configured}};
  // A pipeline idles unless it has several micro-batches for each stage.
  const int64_t most_sequences =
      mesh.size.pipeline > 1 ? divide_rounding_up(sequences, 4 * mesh.size.pipeline) : sequences;
  const backend::DeviceTraits traits = backend::traits_of(machine.device);
  MicroBatchOptions options;
  for (const auto& [size, shape] : std::views::reverse(work.main_shapes())) {
    if ((shape.tokens > traits.most_tokens * mesh.size.context || size > most_sequences) && size > 1) continue;
    (options.efficient.empty() || shape.tokens >= traits.fewest_tokens ? options.efficient : options.small)
        .push_back(size);
  }
  options.small.insert(options.small.begin(), options.efficient.back());
  return options;
}

// How far a run is from fitting.
std::pair<Shortage, int64_t> distance(const Fit& fit) {
  if (fit.shortage == Shortage::offload_disk) return {fit.shortage, fit.memory.disk_bytes};
  return {fit.shortage, (fit.shortage == Shortage::host_memory ? fit.memory.host : fit.memory.device).total()};
}

// Estimates are rough, so a layout must be clearly faster than a simpler one.
double with_margin(double seconds, const comm::Mesh& mesh) {
  const double splits =
      (mesh.size.tensor > 1) + (mesh.size.context > 1) + (mesh.size.pipeline > 1) + (mesh.expert > 1) / 2.0;
  return seconds * (1 + 0.1 * splits + (mesh.size.shard > 1 ? 0.05 : 0) + (mesh.shards_weights() ? 0.01 : 0) +
                    (mesh.virtual_stages > 1 ? 0.01 : 0));
}

class Search {
 public:
  Search(const Workload& work, const backend::Machine& machine)
      : work_(work),
        machine_(machine),
        planner_(work, machine),
        timer_(work, machine, backend::nominal_rates(machine, work.config)),
        layouts_(layout_options(work, machine)) {
    // The options of one set of sizes follow each other, and the last is the most sharded.
    for (auto mesh = layouts_.begin(); mesh != layouts_.end(); ++mesh) {
      const bool is_last = mesh + 1 == layouts_.end() || mesh[1].size.shard == 1 ||
                           mesh[1].data_ranks() != mesh->data_ranks() || mesh[1].size.tensor != mesh->size.tensor;
      if (is_last && mesh->size.pipeline == layouts_.front().size.pipeline && mesh->expert == layouts_.front().expert)
        leanest_.push_back(*mesh);
    }
  }

  Fit run() {
    std::optional<Choices> found = fastest_that_fits();
    if (found && work_.config.has_rollouts()) widen_rollouts(*found);
    if (found && work_.answering) widen_answers(*found);
    Fit fit = found ? judge(*found, planner_.plan(*found)) : closest();
    if (layouts_.size() > 1) fit.layout_reason = reason_for(fit.choices);
    return fit;
  }

  bool can_fit() {
    return std::ranges::any_of(leanest_choices(), [&](const Choices& choices) { return fits(choices); });
  }

 private:
  enum class Recompute { fewest, most };  // That the config allows.

  int64_t blocks_for(const comm::Mesh& mesh, Recompute amount) const {
    const config::Toggle setting = work_.config.gradient_checkpointing;
    if (!work_.trains() || setting == config::Toggle::off ||
        (setting == config::Toggle::automatic && amount == Recompute::fewest))
      return 0;
    int64_t blocks = 0;
    const auto raise = [&](const params::ParameterTable& table) {
      const std::vector<Range> stages = params::pipeline_stages(table, mesh);
      for (int64_t rank = 0; rank < mesh.size.pipeline; ++rank)
        blocks = std::max(blocks, std::ssize(engine::recomputable_blocks(
                                      table, params::units_of_rank(stages, mesh.size.pipeline, rank))));
    };
    raise(work_.table);
    for (const PlannedModel& auxiliary : work_.auxiliary_models) {
      if (auxiliary.is_trained) raise(auxiliary.table);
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
    for (const comm::Mesh& mesh : leanest_) {
      const Choices lean = leanest_batches({.mesh = mesh}, Recompute::most);
      for (const Choices& option : offload_options(work_)) all.push_back(with_offloading(lean, option));
    }
    return all;
  }

  static Choices with_offloading(Choices choices, const Choices& option) {
    choices.offload_optimizer = option.offload_optimizer;
    choices.offload_activations = option.offload_activations;
    choices.offload_params = option.offload_params;
    choices.merges_lora = option.merges_lora;
    return choices;
  }

  std::string reason_for(const Choices& choices) {
    const comm::Mesh& plain = layouts_.front();
    if (choices.mesh == plain) return "each data-parallel rank has a full copy";
    if (work_.trains() && idle_ranks(plain, work_.config) > idle_ranks(choices.mesh, work_.config))
      return fmt::format("a step has too few sequences for {} data-parallel ranks", plain.data_ranks());
    const Choices whole = leanest_batches({.mesh = plain}, Recompute::fewest);
    return fits(whole) ? "it is estimated to be the fastest"
                       : fmt::format("with a full copy, a rank would need {}",
                                     format_bytes(planner_.plan(whole).device.total()));
  }

  // Idle ranks are the last resort. Before them comes offloading that was not asked for, of which sharding leaves each
  // rank the least.
  std::optional<Choices> fastest_that_fits() {
    for (const bool idles : {false, true}) {
      std::span<const comm::Mesh> meshes = layouts_;
      for (const Choices& offloading : offload_options(work_)) {
        std::vector<Choices> candidates;
        for (const comm::Mesh& mesh : std::exchange(meshes, leanest_)) {
          if ((work_.trains() && idle_ranks(mesh, work_.config) > 0) == idles)
            candidates.push_back(with_offloading({.mesh = mesh}, offloading));
        }
        if (const std::optional<Choices> found = fastest_of(candidates)) return found;
      }
    }
    return std::nullopt;
  }

  double score(const Choices& choices) { return with_margin(timer_.seconds(choices), choices.mesh); }

  // Planning memory takes far longer than estimating time. So it goes in the order of each layout's best case, and
  // stops once no other can win.
  std::optional<Choices> fastest_of(std::vector<Choices> candidates) {
    if (candidates.size() == 1)
      return fit_batches(candidates.front()) ? std::optional(candidates.front()) : std::nullopt;
    std::multimap<double, Choices> by_best_case;
    for (Choices& choices : candidates) {
      if (const int64_t bytes = timer_.least_resident_bytes(choices); bytes > machine_.rank_memory.value_or(bytes))
        continue;
      const std::vector<int64_t> sizes = micro_batch_options(work_, machine_, choices.mesh).efficient;
      double best_case = INFINITY;
      for (const int64_t size : {sizes.front(), sizes.back()}) {
        choices.micro_batch_size = size;
        choices.recomputed_blocks = work_.config.gradient_checkpointing == config::Toggle::on ? work_.table.units() : 0;
        best_case = std::min(best_case, score(choices));
      }
      by_best_case.emplace(best_case, choices);
    }
    std::optional<std::pair<double, Choices>> best;
    for (auto [best_case, choices] : by_best_case) {
      if (best && best_case >= best->first) break;
      if (!fit_batches(choices)) continue;
      if (const double seconds = score(choices); !best || seconds < best->first) best = {seconds, choices};
    }
    return best ? std::optional(best->second) : std::nullopt;
  }

  // The largest efficient micro-batch without recomputing, or else with it.
  bool fit_batches(Choices& choices) {
    choices.recomputed_blocks = blocks_for(choices.mesh, Recompute::fewest);
    for (const int64_t size : micro_batch_options(work_, machine_, choices.mesh).efficient) {
      choices.micro_batch_size = size;
      if (fits(choices)) return true;
    }
    return fit_by_recomputing(choices);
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

  // Generation has a peak of its own, so its batch takes what the other choices leave. `size` is one of `choices`.
  void widen(int64_t& size, std::optional<int64_t> asked, int64_t sequences, const Choices& choices) {
    size = std::min(asked.value_or(backend::traits_of(machine_.device).rollout_batch_size),
                    divide_rounding_up(sequences, choices.mesh.data_ranks()));
    while (size > 1 && !fits(choices)) size = divide_rounding_up(size, 2);
  }

  void widen_answers(Choices& choices) { widen(choices.answer_batch_size, {}, work_.answering->prompts, choices); }

  void widen_rollouts(Choices& choices) {
    widen(choices.rollout_batch_size, work_.config.trl.rollout_batch_size, work_.config.global_batch_size, choices);
    if (work_.config.trl.merge_lora != config::Toggle::automatic || !has_lora()) return;
    choices.merges_lora = true;
    choices.merges_lora = fits(choices);
  }

  bool has_lora() const { return std::ranges::any_of(work_.table.parameters(), &params::Parameter::is_lora); }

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
    if (choices.mesh.size.pipeline > 1 && machine_.rank_memory &&
        planner_.lower_bound_of_first_rank(choices) > *machine_.rank_memory)
      return false;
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
  const backend::Machine& machine_;
  MemoryPlanner planner_;
  StepTimer timer_;
  std::vector<comm::Mesh> layouts_;
  std::vector<comm::Mesh> leanest_;  // Of those, the most sharded ones that add no pipeline.
};

}  // namespace

Fit fit_run(const Workload& work, const backend::Machine& machine) { return Search(work, machine).run(); }

bool can_fit(const Workload& work, const backend::Machine& machine) { return Search(work, machine).can_fit(); }

}  // namespace drover::plan
