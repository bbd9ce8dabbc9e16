#include "plan/flops.h"

#include <algorithm>

namespace drover {
namespace {

// The query-key pairs of a causal document.
double attended_pairs(double length, double window) {
  const double seen = window > 0 ? std::min(window, length) : length;
  return seen * (seen + 1) / 2 + (length - seen) * seen;
}

}  // namespace

double training_flops(const ModelDescription& model, const ParameterTable& table,
                      std::span<const int32_t> document_starts, int64_t trained_tokens, int64_t repeated_tokens,
                      const std::set<int64_t>& resting_units) {
  const int64_t first_trained = table.first_trainable_unit();
  double multiply_adds = 0;
  for (const Parameter& row : table.rows()) {
    const bool is_head =
        row.role == Role::head || !row.tied_name.empty() || (row.is_lora() && row.unit == table.units() - 1);
    if (row.role == Role::lora_a && row.unit == 0) continue;  // It is looked up.
    if (!is_head && !row.is_block_linear() && !row.is_lora() && row.role != Role::router) continue;
    const int products = 1 + (row.unit >= first_trained || is_head ? 1 : 0) +
                         (row.trainable && !resting_units.contains(row.unit) ? 1 : 0);
    const int64_t tokens = is_head ? trained_tokens : document_starts.back() - repeated_tokens;
    const double active =
        row.expert ? static_cast<double>(model.experts.per_token) / static_cast<double>(model.experts.count) : 1;
    multiply_adds += active * static_cast<double>(products * row.size()) * static_cast<double>(tokens);
  }
  for (int64_t unit = 1; const BlockDescription& block : model.blocks) {
    const int products = unit++ >= first_trained ? 6 : 2;
    for (size_t document = 1; document < document_starts.size(); ++document) {
      const double length = document_starts[document] - document_starts[document - 1];
      multiply_adds += attended_pairs(length, static_cast<double>(block.window)) *
                       static_cast<double>(products * model.query_width());
    }
  }
  return 2 * multiply_adds;
}

}  // namespace drover
