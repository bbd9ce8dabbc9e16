#include "plan/batch_shapes.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "data/batch_plan.h"
#include "plan/pieces.h"
#include "plan/workload.h"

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
        shape.targets += options.targets_prompts ? samples.length(index) : samples.targets(index);
        shape.longest_document = std::max(shape.longest_document, samples.longest_document(index));
        shape.documents += options.has_pairs ? 2 : 1;
        if (options.repeats_prompts) shape.distinct_tokens += samples.length(index) - samples.repeated(index);
      }
    }
  }

  void add_step(std::span<const int64_t> rows) {
    std::vector<BatchShape> sums(1);  // Of the rows before each.
    for (const int64_t row : rows) {
      sums.push_back({sums.back().tokens + rows_[row].tokens, sums.back().targets + rows_[row].targets, 0,
                      std::max(sums.back().longest_document, rows_[row].longest_document), 0,
                      sums.back().distinct_tokens + rows_[row].distinct_tokens,
                      sums.back().documents + rows_[row].documents});
    }
    for (auto& [size, largest] : largest_) {
      largest.longest_document = std::max(largest.longest_document, sums.back().longest_document);
      for (int64_t first = 0; first < std::ssize(rows); first += options_.starts_anywhere ? 1 : size) {
        const BatchShape& through_last = sums[std::min(first + size, std::ssize(rows))];
        const int64_t tokens = through_last.tokens - sums[first].tokens;
        const int64_t targets = through_last.targets - sums[first].targets;
        largest.tokens = std::max(largest.tokens, tokens);
        largest.targets = std::max(largest.targets, targets);
        largest.distinct_tokens =
            std::max(largest.distinct_tokens, through_last.distinct_tokens - sums[first].distinct_tokens);
        largest.documents = std::max(largest.documents, through_last.documents - sums[first].documents);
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

// `configured`, and sizes that cut any data-parallel rank's share of `rows` into micro-batches about alike.
std::vector<int64_t> micro_batch_sizes(int64_t rows, int64_t ranks, int64_t configured) {
  std::set<int64_t> sizes = {configured, 1};
  for (const int64_t data_ranks : divisors(ranks)) {
    for (int64_t count = data_ranks; count < rows; count *= 2) {
      for (const int64_t batches : {count, 3 * count}) sizes.insert(divide_rounding_up(rows, batches));
    }
  }
  return {sizes.begin(), sizes.end()};
}

}  // namespace

BatchOptions batch_options(const Config& config, int64_t ranks, int64_t vocabulary) {
  const int64_t rows = rows_per_update(config);
  BatchOptions options{.sizes = micro_batch_sizes(rows, ranks, config.micro_batch_size),
                       .vocabulary = vocabulary,
                       .starts_anywhere = ranks > 1,
                       .packs = config.sample_packing,
                       .has_pairs = config.data_kind() == DataKind::pairs,
                       .targets_prompts = config.rl == RlKind::orpo,
                       .repeats_prompts = repeats_prompts(config)};
  if (!config.has_rollouts()) return options;
  options.new_tokens = config.trl.max_completion_length;
  if (rows == config.global_batch_size) options.group = config.trl.num_generations.value();  // Minibatches mix them.
  return options;
}

int64_t prompts_among(int64_t rows, int64_t group, bool starts_anywhere) {
  if (!starts_anywhere && (rows % group == 0 || group % rows == 0)) return divide_rounding_up(rows, group);
  return 1 + divide_rounding_up(rows - 1, group);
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

BatchShapes evaluation_shapes(const RowSet& set, const BatchOptions& options) {
  Survey survey(set.samples, set.rows, options);
  survey.add_all_rows(false);
  return survey.largest();
}

void raise_shapes(const BatchShapes& more, BatchShapes& shapes) {
  const auto computed = [](const BatchShape& it) { return it.distinct_tokens > 0 ? it.distinct_tokens : it.tokens; };
  for (const auto& [size, shape] : more) {
    BatchShape& raised = shapes[size];
    if (raised.distinct_tokens + shape.distinct_tokens > 0)
      raised.distinct_tokens = std::max(computed(raised), computed(shape));
    for (const auto field : {&BatchShape::tokens, &BatchShape::targets, &BatchShape::head_chunk,
                             &BatchShape::longest_document, &BatchShape::rows, &BatchShape::documents}) {
      raised.*field = std::max(raised.*field, shape.*field);
    }
  }
}

BatchShapes full_row_shapes(int64_t sequence_len, const BatchOptions& options) {
  constexpr int64_t most_tokens = std::numeric_limits<int32_t>::max();  // Keeps the plan's sums from overflowing.
  constexpr int64_t assumed_document_tokens = 64;  // On average, in a packed row whose samples are not known yet.
  const int64_t prompt = std::min(sequence_len, most_tokens);
  const int64_t document = std::min(prompt + std::min(options.new_tokens, most_tokens), most_tokens);
  const int64_t length = std::min((options.has_pairs ? 2 : 1) * document, most_tokens);
  BatchShapes shapes;
  for (const int64_t size : options.sizes) {
    const int64_t rows = std::min(size, most_tokens / length);
    const int64_t targets = rows * (options.new_tokens > 0 ? std::min(options.new_tokens, length) : length);
    const int64_t repeats = rows - prompts_among(rows, options.group, options.starts_anywhere);
    const int64_t documents_in_row = options.packs       ? divide_rounding_up(length, assumed_document_tokens)
                                     : options.has_pairs ? 2
                                                         : 1;
    shapes[size] = {.tokens = rows * length,
                    .targets = targets,
                    .head_chunk = head_chunk_tokens(targets, options.vocabulary),
                    .longest_document = document,
                    .rows = rows,
                    .distinct_tokens = options.repeats_prompts ? rows * length - repeats * (prompt - 1) : 0,
                    .documents = rows * documents_in_row};
  }
  return shapes;
}

}  // namespace drover
