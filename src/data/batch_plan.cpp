#include "data/batch_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/random.h"
#include "config/rollout_batch.h"
#include "data/packing.h"
#include "data/share.h"

namespace drover {

RowOrder::RowOrder(const Config& config)
    : seed_(config.seed),
      is_shuffled_(!config.curriculum_sampling && (config.shuffle_merged_datasets || !config.streams())),
      group_rows_(config.group_by_length ? 50 * data_rows_per_step(config) : 0) {}

std::vector<int64_t> RowOrder::of(std::span<const int64_t> lengths, std::initializer_list<uint64_t> keys) const {
  const int64_t count = std::ssize(lengths);
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (is_shuffled_) order = RandomStream(seed_, "row order", keys).permutation(count);
  for (int64_t first = 0; group_rows_ > 0 && first < count; first += group_rows_) {
    std::ranges::stable_sort(std::span(order).subspan(first, std::min(group_rows_, count - first)), std::greater(),
                             [&](int64_t row) { return lengths[row]; });
  }
  return order;
}

BatchPlan::BatchPlan(const SampleSet& samples, const Config& config)
    : rows_(pack(lengths_of(samples), config.sequence_len, choose_packing(config.sample_packing, config))),
      row_lengths_(lengths_of(rows_, samples)),
      row_order_(config),
      rows_per_step_(data_rows_per_step(config)) {
  if (const std::optional<InputError> problem = rollout_batch_problem(config)) throw InputError(*problem);
  if (rows_.empty()) {
    throw InputError(config.place_of("datasets"), "there is nothing to train on", "List your data under `datasets`");
  }
  const int64_t rows = std::ssize(rows_);
  const bool short_last_step = rows % rows_per_step_ != 0 && !config.dataloader_drop_last;
  steps_per_epoch_ = rows / rows_per_step_ + (short_last_step ? 1 : 0);
  if (steps_per_epoch_ == 0) {
    throw InputError(config.place_of("dataloader_drop_last"),
                     fmt::format("the data fills {} of the {} rows of one step, and `dataloader_drop_last` drops a "
                                 "short step",
                                 rows, rows_per_step_),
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
    order_ = row_order_.of(row_lengths_, {static_cast<uint64_t>(epoch)});
    ordered_epoch_ = epoch;
  }
  const int64_t first = (step - 1) % steps_per_epoch_ * rows_per_step_;
  return std::span(order_).subspan(first, std::min(rows_per_step_, count - first));
}

std::vector<Row> BatchPlan::rows_of_step(int64_t step) const {
  std::vector<Row> rows;
  for (const int64_t row : row_indices_of_step(step)) rows.push_back(rows_[row]);
  return rows;
}

}  // namespace drover
