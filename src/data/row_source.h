// One dataset as an endless series of rows, made a window at a time, in bounded memory.
#pragma once

#include <functional>
#include <memory>

#include "data/files/dataset_reader.h"
#include "data/files/file_watch.h"
#include "data/packing.h"
#include "data/prepare.h"

namespace drover {

// With the config and the files, it decides all later rows.
struct StreamCursor {
  int64_t pass = 0;  // Over the whole dataset.
  int64_t windows = 0;
  bool pass_has_samples = false;
  DatasetPosition position;  // In token shards, rows count as records.
  SampleSet carry;           // The start of a joined row, which the next window completes.
};

struct RowWindow {
  RowSet set;  // Its rows are in the order of training.
  Tally tally;
  bool ends_pass = false;
  double share_read = 0;
};

struct RowOptions {
  enum class Cutting {
    samples,    // As the dataset's type cuts and filters them.
    full_rows,  // From documents that are joined.
    documents,  // Not at all: a row is a record.
  };

  Cutting cutting = Cutting::samples;
  Packing packing = Packing::none;
  bool fuses_rows = false;  // A row becomes one sample, across which attention and positions run.
  // Unshuffled, and a pass ends with the short row that is left.
  bool is_single_pass = false;
};

// As the config asks for its training data.
RowOptions training_row_options(const Config& config);

class RowSource {
 public:
  RowSource(const DataContext& context, const DatasetConfig& entry, std::vector<DatasetPart> parts, DatasetType type,
            RowOptions options)
      : context_(context), entry_(entry), parts_(std::move(parts)), type_(type), options_(options) {}
  virtual ~RowSource() = default;

  const DatasetConfig& entry() const { return entry_; }
  const std::vector<DatasetPart>& parts() const { return parts_; }
  DatasetType type() const { return type_; }  // As settle_type gives it.
  // All that decides its samples, but for the files' content.
  virtual std::string settings_key() const = 0;

  // The window at `cursor`, which it moves on unless it throws. Each call passes the cursor that the last one left, and
  // the first any. Throws InputError for a bad record, and for a pass without a sample.
  RowWindow next(StreamCursor& cursor);

 protected:
  virtual RowWindow read(StreamCursor& cursor) = 0;
  virtual InputError nothing_in_pass(const StreamCursor& cursor) const = 0;
  bool is_shuffled() const;
  uint64_t seed() const;  // The dataset's own.

  DataContext context_;
  const DatasetConfig& entry_;
  std::vector<DatasetPart> parts_;
  DatasetType type_;
  RowOptions options_;

 private:
  FileWatch watch_{parts_};
};

// Keeps the references. With `known_type` from an earlier source, no file is opened yet.
std::unique_ptr<RowSource> open_row_source(const DataContext& context, const DatasetConfig& entry, RowOptions options,
                                           std::optional<DatasetType> known_type = {});

// The two kinds that it chooses from.
std::unique_ptr<RowSource> open_record_rows(const DataContext& context, const DatasetConfig& entry,
                                            std::vector<DatasetPart> parts, DatasetType type, RowOptions options);
std::unique_ptr<RowSource> open_shard_rows(const DataContext& context, const DatasetConfig& entry,
                                           std::vector<DatasetPart> parts, RowOptions options);

// Calls `visit` with the windows of one pass in file order, until it returns false. Returns the pass's tally.
Tally read_one_pass(const DataContext& context, const DatasetConfig& entry, RowOptions options,
                    const std::function<bool(const RowWindow&)>& visit);

// A dataset's pretraining rows from its start, within `allowed_tokens` but one at least.
RowSet read_evaluation_rows(const DataContext& context, const DatasetConfig& entry,
                            std::optional<int64_t> allowed_tokens);

// The bytes of records that a window holds at most, beside its last record.
int64_t window_bytes(const Config& config);
constexpr int64_t shard_window_tokens = 1 << 18;

}  // namespace drover
