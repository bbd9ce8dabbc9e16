#include "data/batch_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include "base/random.h"
#include "data/share.h"

namespace drover {
namespace {

enum class Packing { none, in_order, best_fit };

std::vector<int64_t> first_indices(int64_t count) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

// Longest sample first, each into the fullest row that has room for it.
std::vector<Row> pack_best_fit(const SampleSet& samples, int64_t count, int64_t capacity) {
  std::vector<int64_t> order = first_indices(count);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t index) { return samples.length(index); });
  std::vector<Row> rows;
  std::set<std::pair<int64_t, size_t>> open_rows;  // Room left, and the row.
  for (const int64_t index : order) {
    const int64_t length = samples.length(index);
    const auto fit = open_rows.lower_bound({length, 0});
    const auto [room, row] = fit == open_rows.end() ? std::pair(capacity, rows.size()) : open_rows.extract(fit).value();
    if (row == rows.size()) rows.emplace_back();
    rows[row].push_back(index);
    if (room > length) open_rows.emplace(room - length, row);
  }
  return rows;
}

// Rows of the first `count` samples.
std::vector<Row> pack(const SampleSet& samples, int64_t count, int64_t capacity, Packing packing) {
  if (packing == Packing::best_fit) return pack_best_fit(samples, count, capacity);
  std::vector<Row> rows;
  int64_t room = 0;
  for (int64_t index = 0; index < count; ++index) {
    if (rows.empty() || packing == Packing::none || samples.length(index) > room) {
      rows.emplace_back();
      room = capacity;
    }
    rows.back().push_back(index);
    room -= samples.length(index);
  }
  return rows;
}

Packing choose_packing(bool packed, const Config& config) {
  if (!packed) return Packing::none;
  return config.sample_packing_sequentially || config.curriculum_sampling ? Packing::in_order : Packing::best_fit;
}

void add_document(const SampleSet& samples, int64_t index, MicroBatch& batch) {
  const Sample sample = samples[index];
  batch.ids.insert(batch.ids.end(), sample.ids.begin(), sample.ids.end());
  for (size_t position = 0; position < sample.ids.size(); ++position) {
    const TokenId target = position + 1 < sample.labels.size() ? sample.labels[position + 1] : not_trained;
    batch.positions.push_back(static_cast<int32_t>(position));
    batch.targets.push_back(target);
    batch.weights.push_back(target == not_trained ? 0.0F : 1.0F);
  }
  batch.document_starts.push_back(static_cast<int32_t>(batch.ids.size()));
  batch.samples.push_back(index);
}

}  // namespace

std::vector<MicroBatch> make_micro_batches(const SampleSet& samples, const std::vector<Row>& rows,
                                           int64_t micro_batch_size) {
  std::vector<MicroBatch> batches;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    if (row % micro_batch_size == 0) batches.push_back({.document_starts = {0}});
    for (const int64_t index : rows[row]) add_document(samples, index, batches.back());
  }
  return batches;
}

std::vector<Row> evaluation_rows(const SampleSet& samples, const Config& config) {
  const int64_t allowed = config.max_eval_tokens.value_or(samples.tokens());
  int64_t count = 0;
  for (int64_t tokens = 0; count < samples.size(); ++count) {
    tokens += samples.length(count);
    if (tokens > allowed && count > 0) break;
  }
  const bool packed = config.eval_sample_packing.value_or(config.sample_packing);
  return pack(samples, count, config.sequence_len, choose_packing(packed, config));
}

BatchPlan::BatchPlan(const SampleSet& samples, const Config& config)
    : rows_(pack(samples, samples.size(), config.sequence_len, choose_packing(config.sample_packing, config))),
      global_batch_size_(config.global_batch_size),
      seed_(config.seed),
      shuffled_(!config.curriculum_sampling) {
  if (rows_.empty()) {
    throw InputError(config.place_of("datasets"), "there is nothing to train on", "List your data under `datasets`");
  }
  const int64_t rows = std::ssize(rows_);
  const bool short_last_step = rows % global_batch_size_ != 0 && !config.dataloader_drop_last;
  steps_per_epoch_ = rows / global_batch_size_ + (short_last_step ? 1 : 0);
  if (steps_per_epoch_ == 0) {
    throw InputError(config.place_of("dataloader_drop_last"),
                     fmt::format("the data fills {} of the {} rows of one step, and `dataloader_drop_last` drops a "
                                 "short step",
                                 rows, global_batch_size_),
                     "Turn it off, lower the batch size, or add data");
  }
  if (config.max_steps) {
    steps_ = *config.max_steps;
    return;
  }
  constexpr double most_steps = 1e15;  // A double still counts exactly.
  const double steps = share_rounded_up(config.num_epochs, steps_per_epoch_);
  if (!(steps >= 1 && steps <= most_steps)) {
    throw InputError(config.place_of("num_epochs"), fmt::format("`num_epochs` makes {} steps", steps),
                     "Set it to the number of passes over the data, such as 3");
  }
  steps_ = static_cast<int64_t>(steps);
}

std::span<const int64_t> BatchPlan::row_indices_of_step(int64_t step) const {
  const int64_t count = std::ssize(rows_);
  const int64_t epoch = (step - 1) / steps_per_epoch_;
  if (epoch != ordered_epoch_) {
    order_ = shuffled_ ? RandomStream(seed_, "row order", {static_cast<uint64_t>(epoch)}).permutation(count)
                       : first_indices(count);
    ordered_epoch_ = epoch;
  }
  const int64_t first = (step - 1) % steps_per_epoch_ * global_batch_size_;
  return std::span(order_).subspan(first, std::min(global_batch_size_, count - first));
}

std::vector<Row> BatchPlan::rows_of_step(int64_t step) const {
  std::vector<Row> rows;
  for (const int64_t row : row_indices_of_step(step)) rows.push_back(rows_[row]);
  return rows;
}

}  // namespace drover
