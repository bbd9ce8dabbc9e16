#include "params/placement.h"

#include <fmt/format.h>

#include <cmath>
#include <regex>
#include <set>

#include "base/words.h"
#include "params/name_pattern.h"

namespace drover::params {
namespace {

InputError idle_rule(const config::PartitionRule& rule, const ParameterTable& table, bool is_shadowed) {
  if (is_shadowed) {
    return {rule.place, fmt::format("the partition rule `{}` matches nothing that an earlier rule has not", rule.match),
            "Move it up, or remove it"};
  }
  std::vector<std::string> names;
  std::ranges::transform(table.parameters(), std::back_inserter(names), &Parameter::name);
  return {rule.place, fmt::format("the partition rule `{}` matches nothing", rule.match),
          fmt::format("It must match a whole name; the nearest is `{}`", nearest_name(rule.match, names))};
}

bool is_of_kv_heads(const Dimension& dimension) { return dimension.split == Dimension::Split::kv_heads; }

class Placer {
 public:
  explicit Placer(const LocalShard& shard)
      : mesh_(shard.mesh),
        at_(shard.at),
        shard_(shard),
        kv_replicas_(kv_replicas(shard.table, mesh_.size.tensor, at_.tensor)) {}

  void place(ParameterId id, bool wants_sharding, ParameterTable& table) const {
    const Parameter& parameter = table[id];
    std::vector<int64_t> shape = parameter.shape;
    Placement placement = parameter.placement;
    const std::vector<Dimension>& parts = parameter.row_parts;
    if (!parts.empty() && (mesh_.size.tensor > 1 || parameter.file.row_groups > 1)) {
      placement.rows = rows_of(parameter);
      shape[0] = 0;
      for (const Range& rows : placement.rows) shape[0] += rows.count;
    }
    // Its shards would end at other rows on each of the ranks that must sum the shared ones.
    if (kv_replicas_.count > 1 && parts.size() > 1 && is_of_kv_heads(parts.back())) {
      int64_t shared = 0;
      for (const Dimension& part : parts) shared += is_of_kv_heads(part) ? part_of(part).count : 0;
      placement.partial_gradient = PartialGradient::kv_replicas;
      placement.shared_rows = {shape[0] - shared, shared};
      placement.leads_kv_replicas = at_.tensor == kv_replicas_.first;
      wants_sharding = false;
    }
    if (parameter.columns) {
      placement.first_column = part_of(*parameter.columns).first;
      shape[1] = part_of(*parameter.columns).count;
    }
    if (parameter.expert && mesh_.expert > 1) placement.held_by = comm::HeldBy::one_of_group;
    const comm::Axes size = parameter.expert ? mesh_.with_same_experts(mesh_.size) : mesh_.size;
    const comm::Axes at = parameter.expert ? mesh_.with_same_experts(at_) : at_;
    // A frozen weight has nothing for the lower stages of ZeRO to shard.
    placement.is_sharded = wants_sharding && size.shard > 1 && (parameter.trainable || mesh_.shards_weights());
    placement.own = placement.is_sharded ? even_split(shape[0], size.shard, at.shard) : Range{0, shape[0]};
    count_copies(parameter, size, at, placement);
    if (parameter.is_shared || (parameter.expert && !holds(*parameter.expert))) placement.is_held = false;
    table.place(id, std::move(shape), std::move(placement));
  }

 private:
  Range part_of(const Dimension& dimension) const { return dimension.part(mesh_.size.tensor, at_.tensor); }
  bool holds(const ExpertPlace& expert) const {
    return even_split(expert.count, mesh_.expert, mesh_.expert_index(at_)).contains(expert.index);
  }

  // Part after part, however the files group them.
  std::vector<Range> rows_of(const Parameter& parameter) const {
    std::vector<Range> rows;
    const int64_t group_rows = parameter.shape[0] / parameter.file.row_groups;
    for (int64_t start = 0; const Dimension& dimension : parameter.row_parts) {
      const Range part = part_of(dimension);
      const int64_t in_group = dimension.size / parameter.file.row_groups;
      for (int64_t first = part.first; first < part.end(); first += rows.back().count) {
        rows.push_back({first / in_group * group_rows + start + first % in_group,
                        std::min(in_group - first % in_group, part.end() - first)});
      }
      start += in_group;
    }
    return rows;
  }

  // `size` and `at` are of the grid of ranks that may have `parameter`.
  void count_copies(const Parameter& parameter, const comm::Axes& size, const comm::Axes& at,
                    Placement& placement) const {
    const auto copy_along = [&](int64_t ranks, int64_t index) {
      placement.copies *= ranks;
      placement.copy = placement.copy * ranks + index;
    };
    copy_along(size.replicate, at.replicate);
    copy_along(size.context, at.context);
    if (!placement.is_sharded) copy_along(size.shard, at.shard);

    if (parameter.row_parts.empty() && !parameter.columns) {
      copy_along(mesh_.size.tensor, at_.tensor);
      if (parameter.has_partial_gradient || (parameter.is_on_residual && mesh_.sequence_parallel))
        placement.partial_gradient = PartialGradient::all;
    } else if (parameter.row_parts.size() == 1 && is_of_kv_heads(parameter.row_parts.front())) {
      copy_along(kv_replicas_.count, at_.tensor - kv_replicas_.first);
      placement.partial_gradient = PartialGradient::kv_replicas;
    }

    const bool is_last_stage = at_.pipeline == mesh_.size.pipeline - 1;
    const bool is_on_two_stages = !parameter.tied_name.empty() && mesh_.size.pipeline > 1;
    placement.is_held = shard_.runs(parameter.unit) || (is_on_two_stages && is_last_stage);
    if (is_on_two_stages) copy_along(2, is_last_stage ? 1 : 0);
  }

  comm::Mesh mesh_;
  comm::Axes at_;
  const LocalShard& shard_;
  Range kv_replicas_;
};

}  // namespace

RuleMatches match_partition_rules(const std::vector<config::PartitionRule>& rules, const ParameterTable& table) {
  RuleMatches matches;
  std::ranges::transform(table.parameters(), std::back_inserter(matches.is_sharded),
                         [](const Parameter& parameter) { return parameter.policy.is_sharded; });
  std::vector<bool> is_decided(table.size());
  for (const config::PartitionRule& rule : rules) {
    const std::regex pattern = compile_pattern(rule.match, rule.place, "Use ECMAScript syntax");
    std::vector<std::string>& names = matches.names.emplace_back();
    bool matches_any = false;
    for (ParameterId id = 0; id < table.size(); ++id) {
      const std::string& tied_name = table[id].tied_name;
      if (!std::regex_match(table[id].name, pattern) && (tied_name.empty() || !std::regex_match(tied_name, pattern)))
        continue;
      matches_any = true;
      if (is_decided[id]) continue;
      is_decided[id] = true;
      matches.is_sharded[id] = rule.placement == config::PartitionRule::Placement::shard;
      names.push_back(table[id].name);
    }
    if (names.empty()) throw idle_rule(rule, table, matches_any);
  }
  return matches;
}

// Ranks have one group of KV replicas, so layers that differ in their KV heads must do without replicas.
int64_t most_tensor_ranks(const ParameterTable& table) {
  int64_t most = std::numeric_limits<int64_t>::max();
  std::set<int64_t> kv_heads;
  for (const Dimension& dimension : table.split_dimensions()) {
    most = std::min(most, dimension.most_ranks());
    if (is_of_kv_heads(dimension)) kv_heads.insert(dimension.heads.kv);
  }
  return kv_heads.size() > 1 ? std::min(most, *kv_heads.begin()) : most;
}

Range kv_replicas(const ParameterTable& table, int64_t ranks, int64_t rank) {
  const auto keys = std::ranges::find_if(table.split_dimensions(), is_of_kv_heads);
  return keys == table.split_dimensions().end() ? Range{rank, 1} : head_shard(keys->heads, ranks, rank).replicas;
}

Range stage_units(const ParameterTable& table, int64_t stages, int64_t stage) {
  if (stages == 1) return {0, table.units()};
  const int64_t blocks = table.block_units().count;
  const double head_in_blocks =
      static_cast<double>(table[0].size()) / (table.linear_weights_per_token() / static_cast<double>(blocks));
  const double fair_share = (static_cast<double>(blocks) + head_in_blocks) / static_cast<double>(stages);
  const int64_t last = std::clamp<int64_t>(std::llround(fair_share - head_in_blocks), 1, blocks / stages);
  const int64_t first = table.block_units().first;
  if (stage == stages - 1) return {first + blocks - last, last + 1};
  const Range own = even_split(blocks - last, stages - 1, stage);
  return stage == 0 ? Range{0, first + own.count} : Range{first + own.first, own.count};
}

std::vector<Range> pipeline_stages(const ParameterTable& table, const comm::Mesh& mesh) {
  std::vector<Range> stages(mesh.size.pipeline * mesh.virtual_stages);
  for (int64_t stage = 0; stage < std::ssize(stages); ++stage)
    stages[stage] = stage_units(table, std::ssize(stages), stage);
  return stages;
}

std::vector<int64_t> units_of_rank(const std::vector<Range>& stages, int64_t ranks, int64_t rank) {
  std::vector<int64_t> units;
  for (int64_t stage = rank; stage < std::ssize(stages); stage += ranks) {
    for (int64_t unit = stages[stage].first; unit < stages[stage].end(); ++unit) units.push_back(unit);
  }
  return units;
}

std::vector<int64_t> LocalShard::own_units() const { return units_of_rank(stages, mesh.size.pipeline, at.pipeline); }

bool LocalShard::runs(int64_t unit) const {
  return (std::ranges::upper_bound(stages, unit, {}, &Range::end) - stages.begin()) % mesh.size.pipeline == at.pipeline;
}

LocalShard local_shard(const ParameterTable& table, const std::vector<bool>& is_sharded, const comm::Mesh& mesh,
                       const comm::Axes& at) {
  LocalShard shard{mesh, at, table, pipeline_stages(table, mesh)};
  const Placer placer(shard);
  for (ParameterId id = 0; id < table.size(); ++id) placer.place(id, is_sharded[id], shard.table);
  return shard;
}

}  // namespace drover::params
