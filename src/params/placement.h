// Each rank's shard of a model: the one place that decides where a tensor lies on the mesh.
#pragma once

#include "comm/mesh.h"
#include "config/parallel_config.h"
#include "params/parameter_table.h"

namespace drover::params {

struct RuleMatches {
  std::vector<bool> is_sharded;                 // For each parameter, where the mesh has a shard axis.
  std::vector<std::vector<std::string>> names;  // For each rule, the tensors that it decided.
};

// Without a rule, a parameter's policy decides. Throws InputError for a rule that decides nothing.
RuleMatches match_partition_rules(const std::vector<config::PartitionRule>& rules, const ParameterTable& table);

// How many tensor-parallel ranks the whole model's dimensions allow.
int64_t most_tensor_ranks(const ParameterTable& table);
// The tensor-parallel ranks that have the same KV heads as `rank`.
Range kv_replicas(const ParameterTable& table, int64_t ranks, int64_t rank);
// The units of a pipeline stage, from the whole model's table. The last stage has the head, and so fewer blocks.
// The first has any vision tower.
Range stage_units(const ParameterTable& table, int64_t stages, int64_t stage);

struct LocalShard {
  comm::Mesh mesh;
  comm::Axes at;
  ParameterTable table;       // The whole model's ids, with this rank's shapes.
  std::vector<Range> stages;  // The units of every pipeline stage, of all ranks.

  std::vector<int64_t> own_units() const;  // Those that it runs, in order.
  bool runs(int64_t unit) const;
};

std::vector<Range> pipeline_stages(const ParameterTable& table, const comm::Mesh& mesh);
// Those of one pipeline rank, in order.
std::vector<int64_t> units_of_rank(const std::vector<Range>& stages, int64_t ranks, int64_t rank);

LocalShard local_shard(const ParameterTable& table, const std::vector<bool>& is_sharded, const comm::Mesh& mesh,
                       const comm::Axes& at);

}  // namespace drover::params
