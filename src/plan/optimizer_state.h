// What an optimizer keeps for a parameter, and how Muon sees one.
#pragma once

#include <vector>

#include "config/config.h"
#include "plan/parameter_table.h"

namespace drover {

inline bool takes_muon(OptimizerKind kind, const Parameter& row) {
  return kind == OptimizerKind::muon && (row.is_block_linear() || row.is_lora());
}

constexpr int64_t most_optimizer_slots = 2;

// How many fp32 numbers it keeps for each of the parameter's weights.
inline int64_t optimizer_slots(OptimizerKind kind, const Parameter& row) {
  return kind == OptimizerKind::sgd ? 0 : takes_muon(kind, row) ? 1 : most_optimizer_slots;
}

// The matrices in `row`, which is of the whole table, that Muon orthogonalises one by one. Each is a range of the rows
// of every one of its `row_groups`.
inline std::vector<Range> logical_matrices(const ModelDescription& model, const Parameter& row) {
  if (row.row_splits.size() < 2 || model.fused_is_one_for_muon) return {{0, row.shape[0] / row.row_groups}};
  std::vector<Range> parts;
  parts.reserve(row.row_splits.size());
  for (const Split split : row.row_splits)
    parts.push_back({parts.empty() ? 0 : parts.back().end(), width_of(model, split) / row.row_groups});
  return parts;
}

}  // namespace drover
