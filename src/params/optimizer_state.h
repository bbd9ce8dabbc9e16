// What an optimizer keeps for a parameter, and how Muon sees one.
#pragma once

#include <vector>

#include "config/optimizer_config.h"
#include "params/parameter_table.h"

namespace drover::params {

inline bool takes_muon(config::OptimizerKind kind, const Parameter& parameter) {
  return kind == config::OptimizerKind::muon && (parameter.is_block_linear() || parameter.is_lora());
}

// The tensors that an optimizer can keep for a parameter. Each has a row for each of the parameter's.
enum class Slot { first_moment, second_moment, first_codes, second_codes, first_scales, second_scales };
constexpr size_t slot_kinds = 6;
constexpr size_t index_of(Slot slot) { return static_cast<size_t>(slot); }

inline std::vector<Slot> slots_of(config::OptimizerKind kind, const Parameter& parameter) {
  if (kind == config::OptimizerKind::sgd) return {};
  if (takes_muon(kind, parameter)) return {Slot::first_moment};
  if (kind != config::OptimizerKind::adamw_8bit || !parameter.is_matrix())
    return {Slot::first_moment, Slot::second_moment};
  return {Slot::first_codes, Slot::second_codes, Slot::first_scales, Slot::second_scales};
}

// The others are fp32.
inline bool holds_codes(Slot slot) { return slot == Slot::first_codes || slot == Slot::second_codes; }

// The slot's columns that go with so many of the parameter's.
inline int64_t slot_columns(Slot slot, int64_t columns) {
  return slot >= Slot::first_scales ? divide_rounding_up(columns, kernels::moment_block) : columns;
}

inline int64_t state_bytes_per_row(config::OptimizerKind kind, const Parameter& parameter) {
  int64_t bytes = 0;
  for (const Slot slot : slots_of(kind, parameter))
    bytes += (holds_codes(slot) ? 1 : 4) * slot_columns(slot, parameter.row_size());
  return bytes;
}

// The matrices in `parameter`, which is of the whole table, that Muon orthogonalises one by one. Each is a range of the
// rows of every one of its row groups.
inline std::vector<Range> logical_matrices(const Parameter& parameter) {
  const int64_t groups = parameter.file.row_groups;
  if (parameter.row_parts.size() < 2 || parameter.policy.is_one_matrix_for_muon)
    return {{0, parameter.shape[0] / groups}};
  std::vector<Range> parts;
  parts.reserve(parameter.row_parts.size());
  for (const Dimension& part : parameter.row_parts)
    parts.push_back({parts.empty() ? 0 : parts.back().end(), part.size / groups});
  return parts;
}

}  // namespace drover::params
