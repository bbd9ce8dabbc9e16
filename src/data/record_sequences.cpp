// The sequences of a stream of records. A buffer of them is tokenized, shuffled, and packed or joined.
#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "data/dataset.h"
#include "data/field_account.h"
#include "data/sample_maker.h"
#include "data/sequence_source.h"

namespace drover::data {
namespace {

void add_fused(const SampleSet& samples, const Sequence& sequence, SequenceSet& set) {
  std::vector<TokenId> ids, labels;
  for (const int64_t index : sequence) {
    const Sample sample = samples[index];
    ids.insert(ids.end(), sample.ids.begin(), sample.ids.end());
    labels.insert(labels.end(), sample.labels.begin(), sample.labels.end());
  }
  set.sequences.push_back({set.samples.size()});
  set.samples.add({ids, labels, samples[sequence.front()].place});
}

class RecordSequences final : public SequenceSource {
 public:
  RecordSequences(const DataContext& context, const config::DatasetConfig& entry, std::vector<DatasetPart> parts,
                  config::DatasetType type, SequenceOptions options)
      : SequenceSource(context, entry, std::move(parts), type, options),
        format_(make_format(type, context.config, entry, context.codec)) {}

  std::string settings_key() const override { return sample_settings_key(context_.config, entry_, *format_); }

 private:
  SequenceBuffer read(StreamCursor& cursor) override {
    const config::Config& config = context_.config;
    // After a failure it is past the cursor, so it is kept only once the buffer is whole.
    std::unique_ptr<DatasetReader> reader = reader_ ? std::move(reader_) : open_reader(cursor);
    SampleSet samples;
    SampleMaker maker{config, *format_, options_.cutting != SequenceOptions::Cutting::samples,
                      [&](const Sample& sample) { samples.add(sample); }};
    const bool ends_pass = maker.read(*reader, {config.streaming_multipack_buffer_size, buffer_bytes(config)});
    check_vocabulary(samples, context_.vocabulary);
    cursor.pass_has_samples = cursor.pass_has_samples || samples.size() > 0;
    cursor.position = reader->position();
    dismiss_unread_fields(config, entry_, maker.tally);
    tally_.add(maker.tally);

    SequenceBuffer buffer{.tally = std::move(maker.tally), .ends_pass = ends_pass, .share_read = reader->share_read()};
    if (is_shuffled()) samples = shuffled(samples, cursor);
    if (options_.cutting == SequenceOptions::Cutting::full_sequences) {
      cut_full_sequences(samples, cursor.carry, buffer.set);
      if (ends_pass && options_.is_single_pass) finish_sequence(cursor.carry, buffer.set);
    } else {
      buffer.set = packed(std::move(samples));
    }
    if (!ends_pass) reader_ = std::move(reader);
    return buffer;
  }

  InputError nothing_in_pass(const StreamCursor& cursor) const override {
    if (cursor.position.records <= entry_.skip) return no_records(entry_, parts_);
    const config::Config& config = context_.config;
    return tally_.nothing_left(config, entry_.is_for_evaluation  ? "test_datasets"
                                       : config.datasets.empty() ? "pretraining_dataset"
                                                                 : "datasets");
  }

  std::unique_ptr<DatasetReader> open_reader(const StreamCursor& cursor) const {
    auto reader = std::make_unique<DatasetReader>(entry_, parts_);
    if (is_shuffled()) reader->shuffle_files(seed(), cursor.pass);
    reader->jump(cursor.position, context_.config.mended_data_files);
    return reader;
  }

  SampleSet shuffled(const SampleSet& samples, const StreamCursor& cursor) const {
    SampleSet result;
    const RandomStream random(seed(), "sample order", {static_cast<uint64_t>(cursor.buffers)});
    for (const int64_t index : random.permutation(samples.size())) result.share(samples, index);
    return result;
  }

  SequenceSet packed(SampleSet samples) const {
    std::vector<Sequence> sequences = pack(lengths_of(samples), context_.config.sequence_len, options_.packing);
    if (!options_.fuses_sequences) return {std::move(samples), std::move(sequences)};
    SequenceSet set;
    for (const Sequence& sequence : sequences) add_fused(samples, sequence, set);
    return set;
  }

  void cut_full_sequences(const SampleSet& documents, SampleSet& carry, SequenceSet& set) const {
    const int64_t sequence_length = context_.config.sequence_len;
    for (int64_t index = 0; index < documents.size(); ++index) {
      const Sample whole = documents[index];
      for (int64_t first = 0, count = 0; first < std::ssize(whole.ids); first += count) {
        count = std::min(std::ssize(whole.ids) - first, sequence_length - carry.tokens());
        carry.add({whole.ids.subspan(first, count), whole.labels.subspan(first, count), whole.place, not_trained,
                   whole.continues || first > 0});
        if (carry.tokens() == sequence_length) finish_sequence(carry, set);
      }
    }
  }

  // A sequence with nothing to predict, such as a last token alone, would make a step without a loss.
  void finish_sequence(SampleSet& pieces, SequenceSet& set) const {
    Sequence sequence(pieces.size());
    std::iota(sequence.begin(), sequence.end(), 0);
    if (options_.fuses_sequences && pieces.size() > 1) {
      SequenceSet fused;
      add_fused(pieces, sequence, fused);
      pieces = std::move(fused.samples);
      sequence = {0};
    }
    if (pieces.targets() > 0) set.add_sequence(pieces, sequence);
    pieces = {};
  }

  std::unique_ptr<Format> format_;
  std::unique_ptr<DatasetReader> reader_;
  Tally tally_;  // Of all that it has read.
};

}  // namespace

std::unique_ptr<SequenceSource> open_record_sequences(const DataContext& context, const config::DatasetConfig& entry,
                                                      std::vector<DatasetPart> parts, config::DatasetType type,
                                                      SequenceOptions options) {
  return std::make_unique<RecordSequences>(context, entry, std::move(parts), type, options);
}

}  // namespace drover::data
