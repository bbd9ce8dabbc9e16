#include "data/training_sequences.h"

#include <fmt/format.h>

#include "base/digest.h"
#include "base/words.h"
#include "config/rollout_batch.h"
#include "data/stream.h"

namespace drover::data {
namespace {

template <typename Value>
Digest& add_values(Digest& digest, std::span<const Value> values) {
  return digest.add_field({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

}  // namespace

std::vector<DataFingerprint> fingerprint_by_file(const SampleSet& samples) {
  std::vector<DataFingerprint> files;
  for (int64_t index = 0; index < samples.size();) {
    const std::string file = samples[index].place.file;
    Digest digest;
    for (; index < samples.size(); ++index) {
      const Sample sample = samples[index];
      if (sample.place.file != file) break;
      add_values(add_values(digest, sample.ids), sample.labels);
      if (sample.second > 0 || sample.is_undesirable || !sample.record.empty()) {
        digest.add_field(fmt::format("{} {}", sample.second, sample.is_undesirable)).add_field(sample.record);
      }
      if (!sample.packed_images.empty()) digest.add_field(describe_content(sample.images()));
    }
    files.push_back({file, digest.hex()});
  }
  return files;
}

TrainingSequences::TrainingSequences(const DataContext& context, const SampleSet& samples,
                                     const std::optional<fs::path>& checkpoint)
    : config_(context.config), samples_(samples) {
  if (config_.streams()) {
    stream_ = std::make_unique<Stream>(context, checkpoint);
  } else {
    plan_.emplace(samples, config_);
  }
}

TrainingSequences::~TrainingSequences() = default;

std::string TrainingSequences::describe() const {
  return fmt::format("Sequences: {}; batch size: {}; steps per epoch: {}; steps: {}",
                     plan_ ? format_count(std::ssize(plan_->sequences())) : "streamed",
                     config::data_sequences_per_step(config_), format_count(steps_per_epoch()), format_count(steps()));
}

StepSequences TrainingSequences::of_step(int64_t step) {
  if (plan_) return {samples_, plan_->sequences_of_step(step)};
  const SequenceSet& upcoming = stream_->upcoming_step();
  return {upcoming.samples, upcoming.sequences};
}

void TrainingSequences::look_past(int64_t step) {
  constexpr int64_t most_steps = 1 << 20;
  if (stream_) stream_->look_ahead(std::min(steps() - step, most_steps) * config_.global_batch_size);
}

void TrainingSequences::finish_step() {
  if (stream_) stream_->finish_step();
}

void TrainingSequences::save(const fs::path& folder) const {
  if (stream_) stream_->save(folder);
}

std::vector<DataFingerprint> TrainingSequences::data_fingerprints() const {
  if (plan_) return fingerprint_by_file(samples_);
  std::vector<DataFingerprint> files;
  for (const DataFile& file : stream_->files()) files.push_back({file.name, file.quick_key()});
  return files;
}

std::string TrainingSequences::order_fingerprint() const {
  if (stream_) return stream_->order_key();
  Digest digest;
  for (int64_t step = 1; step <= plan_->steps_per_epoch(); ++step) {
    digest.add_field("step");
    for (const int64_t sequence : plan_->sequence_indices_of_step(step))
      add_values<int64_t>(digest, plan_->sequences()[sequence]);
  }
  return digest.hex();
}

SampleSet TrainingSequences::known_samples() const { return stream_ ? stream_->samples_at_hand() : samples_; }

void TrainingSequences::log_summary() const {
  if (stream_) stream_->log_summary();
}

}  // namespace drover::data
