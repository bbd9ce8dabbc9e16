#include "plan/placement.h"

#include <fmt/format.h>

#include <cmath>
#include <regex>

#include "base/words.h"
#include "plan/name_pattern.h"

namespace drover {
namespace {

InputError idle_rule(const PartitionRule& rule, const ParameterTable& table, bool is_shadowed) {
  if (is_shadowed) {
    return {rule.place, fmt::format("the partition rule `{}` matches nothing that an earlier rule has not", rule.match),
            "Move it up, or remove it"};
  }
  std::vector<std::string> names;
  std::ranges::transform(table.rows(), std::back_inserter(names), &Parameter::name);
  return {rule.place, fmt::format("the partition rule `{}` matches nothing", rule.match),
          fmt::format("It must match a whole name; the nearest is `{}`", nearest_name(rule.match, names))};
}

class Placer {
 public:
  Placer(const ModelDescription& model, const ModelShare& share)
      : model_(model),
        mesh_(share.mesh),
        at_(share.at),
        units_(share.units),
        experts_(even_share(model.experts.count, mesh_.expert, mesh_.expert_index(at_))),
        heads_(head_share(model, mesh_.size.tensor, at_.tensor)) {}

  const HeadShare& heads() const { return heads_; }

  Range part_of(Split split) const {
    const auto features = [&](Range heads) {
      return Range{heads.first * model_.head_size, heads.count * model_.head_size};
    };
    if (split == Split::query) return features(heads_.query);
    if (split == Split::key_value) return features(heads_.key_value);
    return even_share(width_of(model_, split), mesh_.size.tensor, at_.tensor);
  }

  void place(ParameterId id, bool wants_sharding, ParameterTable& table) const {
    const Parameter& row = table[id];
    std::vector<int64_t> shape = row.shape;
    Placement placement = row.placement;
    if (!row.row_splits.empty() && (mesh_.size.tensor > 1 || row.row_groups > 1)) {
      placement.rows = rows_of(row);
      shape[0] = 0;
      for (const Range& rows : placement.rows) shape[0] += rows.count;
    }
    // Its shards would end at other rows on each of the ranks that must sum the shared ones.
    if (heads_.sharers.count > 1 && row.row_splits.size() == 3) {
      const int64_t queries = part_of(Split::query).count;
      placement.partial_gradient = PartialGradient::key_value_sharers;
      placement.shared_rows = {queries, shape[0] - queries};
      placement.leads_sharers = at_.tensor == heads_.sharers.first;
      wants_sharding = false;
    }
    if (row.column_split != Split::none) {
      placement.first_column = part_of(row.column_split).first;
      shape[1] = part_of(row.column_split).count;
    }
    placement.is_expert_parallel = row.expert && mesh_.expert > 1;
    const Axes size = row.expert ? mesh_.with_same_experts(mesh_.size) : mesh_.size;
    const Axes at = row.expert ? mesh_.with_same_experts(at_) : at_;
    // A frozen weight has nothing for the lower stages of ZeRO to shard.
    placement.is_sharded = wants_sharding && size.shard > 1 && (row.trainable || mesh_.shards_weights());
    placement.own = placement.is_sharded ? even_share(shape[0], size.shard, at.shard) : Range{0, shape[0]};
    count_copies(row, size, at, placement);
    if (row.is_borrowed || (row.expert && !experts_.contains(*row.expert))) placement.is_held = false;
    table.place(id, std::move(shape), std::move(placement));
  }

 private:
  // Part after part, however the files group them.
  std::vector<Range> rows_of(const Parameter& row) const {
    std::vector<Range> rows;
    const int64_t group_rows = row.shape[0] / row.row_groups;
    for (int64_t start = 0; const Split split : row.row_splits) {
      const Range part = part_of(split);
      const int64_t in_group = width_of(model_, split) / row.row_groups;
      for (int64_t first = part.first; first < part.end(); first += rows.back().count) {
        rows.push_back({first / in_group * group_rows + start + first % in_group,
                        std::min(in_group - first % in_group, part.end() - first)});
      }
      start += in_group;
    }
    return rows;
  }

  // `size` and `at` are of the grid of ranks that may have `row`.
  void count_copies(const Parameter& row, const Axes& size, const Axes& at, Placement& placement) const {
    const auto copy_along = [&](int64_t ranks, int64_t index) {
      placement.copies *= ranks;
      placement.copy = placement.copy * ranks + index;
    };
    copy_along(size.replicate, at.replicate);
    copy_along(size.context, at.context);
    if (!placement.is_sharded) copy_along(size.shard, at.shard);

    if (row.row_splits.empty() && row.column_split == Split::none) {
      copy_along(mesh_.size.tensor, at_.tensor);
      if (row.serves_all_parts) placement.partial_gradient = PartialGradient::all;
    } else if (row.row_splits == std::vector{Split::key_value}) {
      copy_along(heads_.sharers.count, at_.tensor - heads_.sharers.first);
      placement.partial_gradient = PartialGradient::key_value_sharers;
    }

    const bool is_last_stage = at_.pipeline == mesh_.size.pipeline - 1;
    const bool is_on_two_stages = !row.tied_name.empty() && mesh_.size.pipeline > 1;
    placement.is_held = units_.contains(row.unit) || (is_on_two_stages && is_last_stage);
    if (is_on_two_stages) copy_along(2, is_last_stage ? 1 : 0);
  }

  const ModelDescription& model_;
  Mesh mesh_;
  Axes at_;
  Range units_;
  Range experts_;
  HeadShare heads_;
};

}  // namespace

RuleMatches match_partition_rules(const std::vector<PartitionRule>& rules, const ParameterTable& table) {
  RuleMatches matches;
  std::ranges::transform(table.rows(), std::back_inserter(matches.is_sharded), &Parameter::is_matrix);
  std::vector<bool> is_decided(table.size());
  for (const PartitionRule& rule : rules) {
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
      matches.is_sharded[id] = rule.placement == PartitionRule::Placement::shard;
      names.push_back(table[id].name);
    }
    if (names.empty()) throw idle_rule(rule, table, matches_any);
  }
  return matches;
}

HeadShare head_share(const ModelDescription& model, int64_t ranks, int64_t index) {
  const int64_t group = model.heads / model.key_value_heads;
  if (ranks <= model.key_value_heads) {
    const Range key_value = even_share(model.key_value_heads, ranks, index);
    return {{key_value.first * group, key_value.count * group}, key_value, {index, 1}};
  }
  int64_t head = 0;
  while (!even_share(ranks, model.key_value_heads, head).contains(index)) ++head;
  const Range sharers = even_share(ranks, model.key_value_heads, head);
  const Range within = even_share(group, sharers.count, index - sharers.first);
  return {{head * group + within.first, within.count}, {head, 1}, sharers};
}

Range stage_units(const ModelDescription& model, int64_t stages, int64_t stage) {
  const int64_t blocks = std::ssize(model.blocks);
  if (stages == 1) return {0, blocks + 2};
  const int64_t mlp_width = model.experts.count > 0 ? model.experts.per_token * model.experts.width : model.mlp_width;
  const int64_t block_columns = 2 * (model.query_width() + model.key_width()) + (model.gated_mlp ? 3 : 2) * mlp_width;
  const double head_in_blocks = static_cast<double>(model.vocabulary) / static_cast<double>(block_columns);
  const double fair_share = (static_cast<double>(blocks) + head_in_blocks) / static_cast<double>(stages);
  const int64_t last = std::clamp<int64_t>(std::llround(fair_share - head_in_blocks), 1, blocks / stages);
  if (stage == stages - 1) return {blocks - last + 1, last + 1};
  const Range own = even_share(blocks - last, stages - 1, stage);
  return stage == 0 ? Range{0, own.count + 1} : Range{own.first + 1, own.count};
}

ModelShare share_of(const ModelDescription& model, const ParameterTable& table, const std::vector<bool>& is_sharded,
                    const Mesh& mesh, const Axes& at) {
  ModelShare share{mesh, at, model, table, stage_units(model, mesh.size.pipeline, at.pipeline)};
  const Placer placer(model, share);
  share.model.heads = placer.heads().query.count;
  share.model.key_value_heads = placer.heads().key_value.count;
  share.model.mlp_width = placer.part_of(Split::mlp).count;
  share.model.experts.width = placer.part_of(Split::expert).count;
  share.model.vocabulary = placer.part_of(Split::vocabulary).count;
  for (ParameterId id = 0; id < table.size(); ++id) placer.place(id, is_sharded[id], share.table);
  return share;
}

}  // namespace drover
