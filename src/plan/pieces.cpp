#include "plan/pieces.h"

#include <algorithm>
#include <numeric>
#include "plan/mesh.h"

namespace drover {
namespace {

// The size that cuts `total` into the fewest parts of at most `most`, all about alike.
int64_t even_part(int64_t total, int64_t most) {
  const int64_t parts = std::max<int64_t>(1, divide_rounding_up(total, most));
  return divide_rounding_up(total, parts);
}

int64_t piece_rows(const Parameter& parameter) { return rows_per_piece(parameter.shape[0], parameter.row_size()); }

}  // namespace

int64_t rows_per_piece(int64_t rows, int64_t row_size) {
  constexpr int64_t most_elements = int64_t{1} << 20;
  return even_part(rows, std::max<int64_t>(1, most_elements / std::max<int64_t>(1, row_size)));
}

std::vector<Piece> pieces_of(const ParameterTable& table, ParameterId id) {
  const Placement& placement = table[id].placement;
  if (!placement.is_held) return {};
  const int64_t step = piece_rows(table[id]);
  std::vector<Piece> pieces;
  for (int64_t start = 0; const Range& part : placement.rows) {
    const int64_t end = std::min(start + part.count, placement.own.end());
    for (int64_t first = std::max(start, placement.own.first); first < end; first += step) {
      const bool is_anothers = !placement.leads_sharers && placement.shared_rows.contains(first);
      pieces.push_back({id, first, std::min(step, end - first), part.first + first - start,
                        !is_anothers && (id + std::ssize(pieces)) % placement.copies == placement.copy});
    }
    start += part.count;
  }
  return pieces;
}

std::vector<Piece> all_pieces(const ParameterTable& table) {
  std::vector<Piece> pieces;
  for (ParameterId id = 0; id < table.size(); ++id) std::ranges::copy(pieces_of(table, id), std::back_inserter(pieces));
  return pieces;
}

int64_t largest_run_of_pieces(const ParameterTable& table, int64_t count, bool trainable_only) {
  std::vector<int64_t> sizes;
  int64_t largest = 0;
  for (const Parameter& row : table.rows()) {
    if (!row.placement.is_held || (trainable_only && !row.trainable)) continue;
    const int64_t rows = piece_rows(row);
    for (int64_t piece = 0; piece < count && piece * rows < row.placement.own.count; ++piece) {
      sizes.push_back(rows * row.row_size());
      largest = std::max(largest, std::reduce(sizes.end() - std::min(count, std::ssize(sizes)), sizes.end()));
    }
  }
  return largest;
}

// Each chunk reads the whole matrix three times, so chunks should be long; the logits of one should stay small.
int64_t head_chunk_tokens(int64_t targets, int64_t vocabulary) {
  return even_part(targets, vocabulary > 65536 ? 256 : 512);
}

}  // namespace drover
