// Reads a dataset's records across its files, within its slices, `skip` and `max_samples`.
#pragma once

#include <optional>

#include "data/files/data_files.h"
#include "data/files/reader.h"

namespace drover::data {

struct DatasetPosition {
  int64_t part = 0;
  int64_t file = 0;  // In the order of reading.
  ReadPosition in_file;
  // The records read or passed so far.
  int64_t file_records = 0;
  int64_t part_records = 0;
  int64_t records = 0;  // Those within the slices.
};

class DatasetReader {
 public:
  // Keeps the references.
  DatasetReader(const config::DatasetConfig& dataset, const std::vector<DatasetPart>& parts);

  // Both come before any record is read. Files stay in order where records are chosen by their number.
  void shuffle_files(uint64_t seed, uint64_t pass);
  // The files in `mended` may have changed past `position`, so its offsets are not trusted in them.
  void jump(const DatasetPosition& position, const std::vector<std::string>& mended);

  std::optional<Record> next();  // Unset at the end.
  const DatasetPosition& position() const { return at_; }
  double share_read() const;

 private:
  const DataFile& current_file() const;
  bool open_file();
  bool reach_slice();
  int64_t pass_in_part(int64_t count);
  void close_file();

  const config::DatasetConfig& dataset_;
  const std::vector<DatasetPart>& parts_;
  std::vector<int64_t> order_;  // Of the files, if there is one part and they are shuffled.
  std::vector<std::string> mended_;
  std::vector<std::optional<std::pair<int64_t, int64_t>>> bounds_;  // Of each part's slice, once they are needed.
  DatasetPosition at_;
  std::unique_ptr<RecordReader> reader_;
};

// A record that tells the dataset's type: the first that `skip` and its slices leave, unless finding that would take a
// count of them all. Throws InputError if there is none.
Record first_record(const config::DatasetConfig& dataset, std::vector<DatasetPart> parts);

// The error for a dataset that gives no record.
InputError no_records(const config::DatasetConfig& dataset, const std::vector<DatasetPart>& parts);

// Whether `file` is one of `names`, however its path is spelt.
bool is_among(const std::string& file, const std::vector<std::string>& names);

}  // namespace drover::data
