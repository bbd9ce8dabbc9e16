#include "params/chunks.h"

#include <algorithm>
#include <numeric>

namespace drover::params {
namespace {

int64_t chunk_rows(const Parameter& parameter) { return rows_per_chunk(parameter.shape[0], parameter.row_size()); }

}  // namespace

std::vector<Chunk> chunks_of(const ParameterTable& table, ParameterId id) {
  const Placement& placement = table[id].placement;
  if (!placement.is_held) return {};
  const int64_t step = chunk_rows(table[id]);
  std::vector<Chunk> chunks;
  for (int64_t start = 0; const Range& part : placement.rows) {
    const int64_t end = std::min(start + part.count, placement.own.end());
    for (int64_t first = std::max(start, placement.own.first); first < end; first += step) {
      const bool is_anothers = !placement.leads_kv_replicas && placement.shared_rows.contains(first);
      chunks.push_back({id, first, std::min(step, end - first), part.first + first - start,
                        !is_anothers && (id + std::ssize(chunks)) % placement.copies == placement.copy});
    }
    start += part.count;
  }
  return chunks;
}

std::vector<Chunk> all_chunks(const ParameterTable& table) {
  std::vector<Chunk> chunks;
  for (ParameterId id = 0; id < table.size(); ++id) std::ranges::copy(chunks_of(table, id), std::back_inserter(chunks));
  return chunks;
}

int64_t largest_run_of_chunks(const ParameterTable& table, int64_t count, bool trainable_only) {
  std::vector<int64_t> sizes;
  int64_t largest = 0;
  for (const Parameter& parameter : table.parameters()) {
    if (!parameter.placement.is_held || (trainable_only && !parameter.trainable)) continue;
    const int64_t rows = chunk_rows(parameter);
    for (int64_t chunk = 0; chunk < count && chunk * rows < parameter.placement.own.count; ++chunk) {
      sizes.push_back(rows * parameter.row_size());
      largest = std::max(largest, std::reduce(sizes.end() - std::min(count, std::ssize(sizes)), sizes.end()));
    }
  }
  return largest;
}

}  // namespace drover::params
