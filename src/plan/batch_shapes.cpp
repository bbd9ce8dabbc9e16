#include "plan/batch_shapes.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "data/batch_plan.h"
#include "plan/pieces.h"

namespace drover {
namespace {

class Survey {
 public:
  Survey(const SampleSet& samples, const std::vector<Row>& rows, const BatchOptions& options) : options_(options) {
    for (const int64_t size : options.sizes) largest_[size] = {.rows = size};
    for (const Row& row : rows) {
      BatchShape& shape = rows_.emplace_back();
      for (const int64_t index : row) {
        shape.tokens += samples.length(index);
        shape.targets += samples.targets(index);
        shape.longest_document = std::max(shape.longest_document, samples.length(index));
      }
    }
  }

  void add_step(std::span<const int64_t> rows) {
    std::vector<BatchShape> sums(1);  // Of the rows before each.
    for (const int64_t row : rows) {
      sums.push_back({sums.back().tokens + rows_[row].tokens, sums.back().targets + rows_[row].targets, 0,
                      std::max(sums.back().longest_document, rows_[row].longest_document)});
    }
    for (auto& [size, largest] : largest_) {
      largest.longest_document = std::max(largest.longest_document, sums.back().longest_document);
      for (int64_t first = 0; first < std::ssize(rows); first += options_.starts_anywhere ? 1 : size) {
        const BatchShape& through_last = sums[std::min(first + size, std::ssize(rows))];
        const int64_t tokens = through_last.tokens - sums[first].tokens;
        const int64_t targets = through_last.targets - sums[first].targets;
        largest.tokens = std::max(largest.tokens, tokens);
        largest.targets = std::max(largest.targets, targets);
        largest.head_chunk = std::max(largest.head_chunk, head_chunk_tokens(targets, options_.vocabulary));
      }
    }
  }

  void add_all_rows(bool longest_first) {
    std::vector<int64_t> order(rows_.size());
    std::iota(order.begin(), order.end(), 0);
    if (longest_first) std::ranges::sort(order, std::greater(), [&](int64_t row) { return rows_[row].tokens; });
    add_step(order);
  }

  const BatchShapes& largest() const { return largest_; }

 private:
  const BatchOptions& options_;
  std::vector<BatchShape> rows_;
  BatchShapes largest_;
};

}  // namespace

std::vector<int64_t> micro_batch_sizes(int64_t rows, int64_t ranks, int64_t configured) {
  std::set<int64_t> sizes = {configured, 1};
  for (const int64_t data_ranks : divisors(ranks)) {
    for (int64_t count = data_ranks; count < rows; count *= 2) {
      for (const int64_t batches : {count, 3 * count}) sizes.insert(divide_rounding_up(rows, batches));
    }
  }
  return {sizes.begin(), sizes.end()};
}

BatchShapes training_shapes(const SampleSet& samples, const BatchPlan& plan, const BatchOptions& options) {
  // Over more epochs than this, the longest rows are likely to meet anyway.
  constexpr int64_t most_epochs_followed = 100;
  const int64_t steps = std::min(plan.steps(), most_epochs_followed * plan.steps_per_epoch());
  Survey survey(samples, plan.rows(), options);
  for (int64_t step = 1; step <= steps; ++step) survey.add_step(plan.row_indices_of_step(step));
  if (steps < plan.steps()) survey.add_all_rows(true);
  return survey.largest();
}

void add_evaluation_shapes(const RowSet& set, const BatchOptions& options, BatchShapes& shapes) {
  Survey survey(set.samples, set.rows, options);
  survey.add_all_rows(false);
  for (const auto& [size, shape] : survey.largest()) {
    for (const auto field : {&BatchShape::tokens, &BatchShape::targets, &BatchShape::head_chunk,
                             &BatchShape::longest_document, &BatchShape::rows}) {
      shapes[size].*field = std::max(shapes[size].*field, shape.*field);
    }
  }
}

BatchShapes full_row_shapes(int64_t sequence_len, const BatchOptions& options) {
  constexpr int64_t most_tokens = std::numeric_limits<int32_t>::max();  // Keeps the plan's sums from overflowing.
  const int64_t length = std::min(sequence_len, most_tokens);
  BatchShapes shapes;
  for (const int64_t size : options.sizes) {
    const int64_t rows = std::min(size, most_tokens / length);
    const int64_t targets = rows * length;
    shapes[size] = {rows * length, targets, head_chunk_tokens(targets, options.vocabulary), length, rows};
  }
  return shapes;
}

}  // namespace drover
