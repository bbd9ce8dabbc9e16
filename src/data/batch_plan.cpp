#include "data/batch_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/random.h"
#include "config/rollout_batch.h"
#include "data/packing.h"
#include "data/share.h"

namespace drover::data {

SequenceOrder::SequenceOrder(const config::Config& config)
    : seed_(config.seed),
      is_shuffled_(!config.curriculum_sampling && (config.shuffle_merged_datasets || !config.streams())),
      group_sequences_(config.group_by_length ? 50 * config::data_sequences_per_step(config) : 0) {}

std::vector<int64_t> SequenceOrder::of(std::span<const int64_t> lengths, std::initializer_list<uint64_t> keys) const {
  const int64_t count = std::ssize(lengths);
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (is_shuffled_) order = RandomStream(seed_, "row order", keys).permutation(count);
  for (int64_t first = 0; group_sequences_ > 0 && first < count; first += group_sequences_) {
    std::ranges::stable_sort(std::span(order).subspan(first, std::min(group_sequences_, count - first)), std::greater(),
                             [&](int64_t sequence) { return lengths[sequence]; });
  }
  return order;
}

BatchPlan::BatchPlan(const SampleSet& samples, const config::Config& config)
    : sequences_(pack(lengths_of(samples), config.sequence_len, choose_packing(config.sample_packing, config))),
      sequence_lengths_(lengths_of(sequences_, samples)),
      sequence_order_(config),
      sequences_per_step_(config::data_sequences_per_step(config)) {
  if (const std::optional<InputError> problem = config::rollout_batch_problem(config)) throw InputError(*problem);
  if (sequences_.empty()) {
    throw InputError(config.place_of("datasets"), "there is nothing to train on", "List your data under `datasets`");
  }
  const int64_t sequences = std::ssize(sequences_);
  const bool short_last_step = sequences % sequences_per_step_ != 0 && !config.dataloader_drop_last;
  steps_per_epoch_ = sequences / sequences_per_step_ + (short_last_step ? 1 : 0);
  if (steps_per_epoch_ == 0) {
    throw InputError(
        config.place_of("dataloader_drop_last"),
        fmt::format("the data fills {} of the {} sequences of one step, and `dataloader_drop_last` drops a short step",
                    sequences, sequences_per_step_),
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

std::span<const int64_t> BatchPlan::sequence_indices_of_step(int64_t step) const {
  const int64_t count = std::ssize(sequences_);
  const int64_t epoch = (step - 1) / steps_per_epoch_;
  if (epoch != ordered_epoch_) {
    order_ = sequence_order_.of(sequence_lengths_, {static_cast<uint64_t>(epoch)});
    ordered_epoch_ = epoch;
  }
  const int64_t first = (step - 1) % steps_per_epoch_ * sequences_per_step_;
  return std::span(order_).subspan(first, std::min(sequences_per_step_, count - first));
}

std::vector<Sequence> BatchPlan::sequences_of_step(int64_t step) const {
  std::vector<Sequence> sequences;
  for (const int64_t sequence : sequence_indices_of_step(step)) sequences.push_back(sequences_[sequence]);
  return sequences;
}

}  // namespace drover::data
