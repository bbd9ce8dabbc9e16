// Each rank's share of a model: the one place that decides where a tensor lies on the mesh.
#pragma once

#include "config/config.h"
#include "plan/parameter_table.h"

namespace drover {

struct RuleMatches {
  std::vector<bool> is_sharded;                 // For each parameter, where the mesh has a shard axis.
  std::vector<std::vector<std::string>> names;  // For each rule, the tensors that it decided.
};

// Without a rule, matrices are sharded and vectors replicated. Throws InputError for a rule that decides nothing.
RuleMatches match_partition_rules(const std::vector<PartitionRule>& rules, const ParameterTable& table);

// A tensor-parallel rank's heads. With fewer key/value heads than ranks, several ranks share one.
struct HeadShare {
  Range query;
  Range key_value;
  Range sharers;  // The ranks with these key/value heads.
};

HeadShare head_share(const ModelDescription& model, int64_t ranks, int64_t index);

// The last stage has the head, and so fewer blocks.
Range stage_units(const ModelDescription& model, int64_t stages, int64_t stage);

// To its layers, a rank's share is a narrower model.
struct ModelShare {
  Mesh mesh;
  Axes at;
  ModelDescription model;
  ParameterTable table;  // The whole model's ids, with this rank's shapes.
  Range units;           // Those that it runs.

  // Whether a prompt that repeats may be computed once. Routers count tokens, LongRoPE looks at a document's end, and
  // context-parallel ranks cut through documents.
  bool skips_repeats() const {
    return model.experts.count == 0 && !(model.rotary && model.rotary->long_from > 0) && mesh.size.context == 1;
  }
};

ModelShare share_of(const ModelDescription& model, const ParameterTable& table, const std::vector<bool>& is_sharded,
                    const Mesh& mesh, const Axes& at);

}  // namespace drover
