// The rows of a stream of records. A window of them is tokenized, shuffled, and packed or joined.
#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "data/dataset.h"
#include "data/field_account.h"
#include "data/row_source.h"
#include "data/sample_maker.h"

namespace drover {
namespace {

void add_fused(const SampleSet& samples, const Row& row, RowSet& set) {
  std::vector<TokenId> ids, labels;
  for (const int64_t index : row) {
    const Sample sample = samples[index];
    ids.insert(ids.end(), sample.ids.begin(), sample.ids.end());
    labels.insert(labels.end(), sample.labels.begin(), sample.labels.end());
  }
  set.rows.push_back({set.samples.size()});
  set.samples.add({ids, labels, samples[row.front()].place});
}

class RecordRows final : public RowSource {
 public:
  RecordRows(const DataContext& context, const DatasetConfig& entry, std::vector<DatasetPart> parts, DatasetType type,
             RowOptions options)
      : RowSource(context, entry, std::move(parts), type, options),
        format_(make_format(type, context.config, entry, context.codec)) {}

  std::string settings_key() const override { return sample_settings_key(context_.config, entry_, *format_); }

 private:
  RowWindow read(StreamCursor& cursor) override {
    const Config& config = context_.config;
    // After a failure it is past the cursor, so it is kept only once the window is whole.
    std::unique_ptr<DatasetReader> reader = reader_ ? std::move(reader_) : open_reader(cursor);
    SampleSet samples;
    SampleMaker maker{config, *format_, options_.cutting != RowOptions::Cutting::samples,
                      [&](const Sample& sample) { samples.add(sample); }};
    const bool ends_pass = maker.read(*reader, {config.streaming_multipack_buffer_size, window_bytes(config)});
    check_vocabulary(samples, context_.vocabulary);
    cursor.pass_has_samples = cursor.pass_has_samples || samples.size() > 0;
    cursor.position = reader->position();
    dismiss_unread_fields(config, entry_, maker.tally);
    tally_.add(maker.tally);

    RowWindow window{.tally = std::move(maker.tally), .ends_pass = ends_pass, .share_read = reader->share_read()};
    if (is_shuffled()) samples = shuffled(samples, cursor);
    if (options_.cutting == RowOptions::Cutting::full_rows) {
      cut_full_rows(samples, cursor.carry, window.set);
      if (ends_pass && options_.is_single_pass) finish_row(cursor.carry, window.set);
    } else {
      window.set = packed(std::move(samples));
    }
    if (!ends_pass) reader_ = std::move(reader);
    return window;
  }

  InputError nothing_in_pass(const StreamCursor& cursor) const override {
    if (cursor.position.records <= entry_.skip) return no_records(entry_, parts_);
    const Config& config = context_.config;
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
    const RandomStream random(seed(), "sample order", {static_cast<uint64_t>(cursor.windows)});
    for (const int64_t index : random.permutation(samples.size())) result.share(samples, index);
    return result;
  }

  RowSet packed(SampleSet samples) const {
    std::vector<Row> rows = pack(lengths_of(samples), context_.config.sequence_len, options_.packing);
    if (!options_.fuses_rows) return {std::move(samples), std::move(rows)};
    RowSet set;
    for (const Row& row : rows) add_fused(samples, row, set);
    return set;
  }

  void cut_full_rows(const SampleSet& documents, SampleSet& carry, RowSet& set) const {
    const int64_t row_length = context_.config.sequence_len;
    for (int64_t index = 0; index < documents.size(); ++index) {
      const Sample whole = documents[index];
      for (int64_t first = 0, count = 0; first < std::ssize(whole.ids); first += count) {
        count = std::min(std::ssize(whole.ids) - first, row_length - carry.tokens());
        carry.add({whole.ids.subspan(first, count), whole.labels.subspan(first, count), whole.place, not_trained,
                   whole.continues || first > 0});
        if (carry.tokens() == row_length) finish_row(carry, set);
      }
    }
  }

  // A row with nothing to predict, such as a last token alone, would make a step without a loss.
  void finish_row(SampleSet& pieces, RowSet& set) const {
    Row row(pieces.size());
    std::iota(row.begin(), row.end(), 0);
    if (options_.fuses_rows && pieces.size() > 1) {
      RowSet fused;
      add_fused(pieces, row, fused);
      pieces = std::move(fused.samples);
      row = {0};
    }
    if (pieces.targets() > 0) set.add_row(pieces, row);
    pieces = {};
  }

  std::unique_ptr<Format> format_;
  std::unique_ptr<DatasetReader> reader_;
  Tally tally_;  // Of all that it has read.
};

}  // namespace

std::unique_ptr<RowSource> open_record_rows(const DataContext& context, const DatasetConfig& entry,
                                            std::vector<DatasetPart> parts, DatasetType type, RowOptions options) {
  return std::make_unique<RecordRows>(context, entry, std::move(parts), type, options);
}

}  // namespace drover
