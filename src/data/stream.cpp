#include "data/stream.h"

#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <ranges>

#include "base/digest.h"
#include "base/log.h"
#include "base/words.h"
#include "data/batch_plan.h"

namespace drover::data {

Stream::Stream(const DataContext& context, const std::optional<fs::path>& checkpoint) : config_(context.config) {
  const std::vector<config::DatasetConfig>& entries = config_.training_datasets();
  if (checkpoint) state_ = read_stream_state(*checkpoint).value_or(StreamState());
  if (checkpoint && state_.lanes.size() != entries.size()) {
    throw InputError(
        {checkpoint->string()},
        fmt::format(
            "cannot be resumed, since the training data changed: it streamed {} datasets, and the config has {}",
            state_.lanes.size(), entries.size()),
        "Undo the change, or start a new run from its weights in another `output_dir`");
  }
  state_.lanes.resize(entries.size());
  ahead_.resize(entries.size());
  for (size_t lane = 0; lane < entries.size(); ++lane) {
    config::DatasetType& type = state_.lanes[lane].type;
    sources_.push_back(open_sequence_source(context, entries[lane], training_sequence_options(config_),
                                            checkpoint ? std::optional(type) : std::nullopt));
    type = sources_.back()->type();
  }
}

// The dataset that is furthest behind its share, so that every stretch of sequences has about those shares.
size_t Stream::choose_lane() const {
  return std::ranges::min(std::views::iota(size_t{0}, sources_.size()), {}, [&](size_t lane) {
    return (static_cast<double>(state_.lanes[lane].sequences_given) + 0.5) / sources_[lane]->entry().weight;
  });
}

void Stream::refill(size_t lane) {
  StreamState::Lane& state = state_.lanes[lane];
  if (state.cursor.pass == 1 && state.cursor.position.file == 0 && state.cursor.position.file_records == 0) {
    log_note(fmt::format("{} has been read to its end, and now repeats", describe_files(sources_[lane]->parts())));
  }
  state.buffer = {};
  state.next_sequence = 0;
  SequenceBuffer buffer;
  if (ahead_[lane].valid()) {
    std::tie(buffer, state.cursor) = ahead_[lane].get();
  } else {
    buffer = sources_[lane]->next(state.cursor);
  }
  buffer.tally.log(config_, &tally_);
  tally_.add(buffer.tally);
  state.buffer = std::move(buffer.set);
}

const SequenceSet& Stream::upcoming_step() {
  while (std::ssize(state_.upcoming.sequences) < config_.global_batch_size) {
    const size_t lane = choose_lane();
    StreamState::Lane& state = state_.lanes[lane];
    while (state.next_sequence == std::ssize(state.buffer.sequences)) refill(lane);
    state_.upcoming.add_sequence(state.buffer.samples, state.buffer.sequences[state.next_sequence++]);
    ++state.sequences_given;
  }
  return state_.upcoming;
}

void Stream::look_ahead(int64_t sequences) {
  double all_weights = 0;
  for (const auto& source : sources_) all_weights += source->entry().weight;
  for (size_t lane = 0; lane < sources_.size(); ++lane) {
    const StreamState::Lane& state = state_.lanes[lane];
    const double needed = static_cast<double>(sequences) * sources_[lane]->entry().weight / all_weights;
    if (ahead_[lane].valid() || needed <= static_cast<double>(std::ssize(state.buffer.sequences) - state.next_sequence))
      continue;
    ahead_[lane] = std::async(std::launch::async, [source = sources_[lane].get(), cursor = state.cursor,
                                                   threads = omp_get_max_threads()]() mutable {
      omp_set_num_threads(threads);  // A new thread starts from the environment's count.
      SequenceBuffer buffer = source->next(cursor);
      return std::pair(std::move(buffer), cursor);
    });
  }
}

std::vector<DataFile> Stream::files() const {
  std::vector<DataFile> files;
  for (const auto& source : sources_) std::ranges::move(all_files(source->parts()), std::back_inserter(files));
  return files;
}

std::string Stream::order_key() const {
  const SequenceOptions options = training_sequence_options(config_);
  Digest key;
  key.add_field(fmt::format("{} {} {} {} {} {} {}", config_.seed, SequenceOrder(config_).is_shuffled(),
                            config_.group_by_length, config_.streaming_multipack_buffer_size,
                            static_cast<int>(options.cutting), static_cast<int>(options.packing),
                            options.fuses_sequences));
  for (const auto& source : sources_) {
    key.add_field(
        fmt::format("{} {} {}", source->settings_key(), all_files(source->parts()).size(), source->entry().weight));
  }
  return key.hex();
}

SampleSet Stream::samples_at_hand() const {
  SampleSet samples;
  for (const StreamState::Lane& lane : state_.lanes) {
    for (int64_t index = 0; index < lane.buffer.samples.size(); ++index) samples.share(lane.buffer.samples, index);
  }
  return samples;
}

void Stream::log_summary() const {
  for (size_t lane = 0; lane < sources_.size(); ++lane) {
    log_info(fmt::format("{} has given {} sequences", describe_files(sources_[lane]->parts()),
                         format_count(state_.lanes[lane].sequences_given)));
  }
  tally_.log(config_);
}

}  // namespace drover::data
