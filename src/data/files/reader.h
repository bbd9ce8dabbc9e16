// Reads one file's records in turn, whatever its format.
#pragma once

#include <memory>
#include <optional>

#include "config/config.h"
#include "data/files/data_file.h"
#include "data/files/record.h"
#include "data/files/text_input.h"

namespace drover::data {

class ArrowModule;

// Failures throw InputError with the file and line.
class RecordReader {
 public:
  virtual ~RecordReader() = default;
  virtual std::optional<Record> next() = 0;  // Unset at the end.
  // Passes over `count` records, or fewer at the end, and returns how many.
  virtual int64_t pass(int64_t count);
  virtual ReadPosition position() const = 0;
  // Goes on from the position of an earlier reader. It comes before any record is read.
  virtual void jump(const ReadPosition& position) = 0;
  virtual double share_read() const = 0;
};

// Throws InputError, by name, for formats that have no reader. `dataset` must outlive the reader.
std::unique_ptr<RecordReader> open_records(const DataFile& file, const config::DatasetConfig& dataset);

// The readers that it chooses from.
class TextualReader : public RecordReader {
 public:
  explicit TextualReader(TextInput input) : input_(std::move(input)) {}

  ReadPosition position() const final { return input_.position(); }
  void jump(const ReadPosition& position) override { input_.jump(position); }
  double share_read() const final { return input_.share_read(); }

 protected:
  TextInput input_;
};

// Objects, either in one array or one after another, on a line each or indented.
std::unique_ptr<RecordReader> read_json_records(TextInput input);
// One document, in the field `field`.
std::unique_ptr<RecordReader> read_text_records(TextInput input, std::string field);
// `separator` is taken where the header shows none.
std::unique_ptr<RecordReader> read_csv_records(TextInput input, char separator, const config::DatasetConfig& dataset);
// `type` is parquet or arrow. A record's line is the number of its row.
std::unique_ptr<RecordReader> read_table_records(const fs::path& path, const std::string& name,
                                                 config::DatasetFileType type);

// Loads it on the first call.
const ArrowModule& arrow_module();

}  // namespace drover::data
