// One dataset as an endless series of sequences, made a buffer at a time, in bounded memory.
#pragma once

#include <functional>
#include <memory>

#include "data/files/dataset_reader.h"
#include "data/files/file_watch.h"
#include "data/packing.h"
#include "data/prepare.h"

namespace drover::data {

// With the config and the files, it decides all later sequences.
struct StreamCursor {
  int64_t pass = 0;  // Over the whole dataset.
  int64_t buffers = 0;
  bool pass_has_samples = false;
  DatasetPosition position;  // In token shards, sequences count as records.
  SampleSet carry;           // The start of a joined sequence, which the next buffer completes.
};

struct SequenceBuffer {
  SequenceSet set;  // Its sequences are in the order of training.
  Tally tally;
  bool ends_pass = false;
  double share_read = 0;
};

struct SequenceOptions {
  enum class Cutting {
    samples,         // As the dataset's type cuts and filters them.
    full_sequences,  // From documents that are joined.
    documents,       // Not at all: a sequence is a record.
  };

  Cutting cutting = Cutting::samples;
  Packing packing = Packing::none;
  bool fuses_sequences = false;  // A sequence becomes one sample, across which attention and positions run.
  // Unshuffled, and a pass ends with the short sequence that is left.
  bool is_single_pass = false;
};

// As the config asks for its training data.
SequenceOptions training_sequence_options(const config::Config& config);

class SequenceSource {
 public:
  SequenceSource(const DataContext& context, const config::DatasetConfig& entry, std::vector<DatasetPart> parts,
                 config::DatasetType type, SequenceOptions options)
      : context_(context), entry_(entry), parts_(std::move(parts)), type_(type), options_(options) {}
  virtual ~SequenceSource() = default;

  const config::DatasetConfig& entry() const { return entry_; }
  const std::vector<DatasetPart>& parts() const { return parts_; }
  config::DatasetType type() const { return type_; }  // As settle_type gives it.
  // All that decides its samples, but for the files' content.
  virtual std::string settings_key() const = 0;

  // The buffer at `cursor`, which it moves on unless it throws. Each call passes the cursor that the last one left, and
  // the first any. Throws InputError for a bad record, and for a pass without a sample.
  SequenceBuffer next(StreamCursor& cursor);

 protected:
  virtual SequenceBuffer read(StreamCursor& cursor) = 0;
  virtual InputError nothing_in_pass(const StreamCursor& cursor) const = 0;
  bool is_shuffled() const;
  uint64_t seed() const;  // The dataset's own.

  DataContext context_;
  const config::DatasetConfig& entry_;
  std::vector<DatasetPart> parts_;
  config::DatasetType type_;
  SequenceOptions options_;

 private:
  FileWatch watch_{parts_};
};

// Keeps the references. With `known_type` from an earlier source, no file is opened yet.
std::unique_ptr<SequenceSource> open_sequence_source(const DataContext& context, const config::DatasetConfig& entry,
                                                     SequenceOptions options,
                                                     std::optional<config::DatasetType> known_type = {});

// The two kinds that it chooses from.
std::unique_ptr<SequenceSource> open_record_sequences(const DataContext& context, const config::DatasetConfig& entry,
                                                      std::vector<DatasetPart> parts, config::DatasetType type,
                                                      SequenceOptions options);
std::unique_ptr<SequenceSource> open_shard_sequences(const DataContext& context, const config::DatasetConfig& entry,
                                                     std::vector<DatasetPart> parts, SequenceOptions options);

// Calls `visit` with the buffers of one pass in file order, until it returns false. Returns the pass's tally.
Tally read_one_pass(const DataContext& context, const config::DatasetConfig& entry, SequenceOptions options,
                    const std::function<bool(const SequenceBuffer&)>& visit);

// A dataset's pretraining sequences from its start, within `allowed_tokens` but one at least.
SequenceSet read_evaluation_sequences(const DataContext& context, const config::DatasetConfig& entry,
                                      std::optional<int64_t> allowed_tokens);

// The bytes of records that a buffer holds at most, beside its last record.
int64_t buffer_bytes(const config::DataConfig& config);
constexpr int64_t shard_buffer_tokens = 1 << 18;

}  // namespace drover::data
