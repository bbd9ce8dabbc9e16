// What an optimizer keeps for a parameter, and how Muon sees one.
#pragma once

#include <vector>

#include "config/config.h"
#include "plan/parameter_table.h"

namespace drover {

inline bool takes_muon(OptimizerKind kind, const Parameter& row) {
  return kind == OptimizerKind::muon && (row.is_block_linear() || row.is_lora());
}

// The tensors that an optimizer can keep for a parameter. Each has a row for each of the parameter's.
enum class Slot { first_moment, second_moment, first_codes, second_codes, first_scales, second_scales };
constexpr size_t slot_kinds = 6;

inline std::vector<Slot> slots_of(OptimizerKind kind, const Parameter& row) {
  if (kind == OptimizerKind::sgd) return {};
  if (takes_muon(kind, row)) return {Slot::first_moment};
  if (kind != OptimizerKind::adamw_8bit || !row.is_matrix()) return {Slot::first_moment, Slot::second_moment};
  return {Slot::first_codes, Slot::second_codes, Slot::first_scales, Slot::second_scales};
}

// The others are fp32.
inline bool holds_codes(Slot slot) { return slot == Slot::first_codes || slot == Slot::second_codes; }

// The slot's columns that go with so many of the parameter's.
inline int64_t slot_columns(Slot slot, int64_t columns) {
  return slot >= Slot::first_scales ? divide_rounding_up(columns, kernels::moment_block) : columns;
}

inline int64_t state_bytes_per_row(OptimizerKind kind, const Parameter& row) {
  int64_t bytes = 0;
  for (const Slot slot : slots_of(kind, row)) bytes += (holds_codes(slot) ? 1 : 4) * slot_columns(slot, row.row_size());
  return bytes;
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
