// Reads a dataset's records one at a time, whatever its files' format.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "config/config.h"
#include "data/data_files.h"
#include "data/record.h"

namespace drover {

class RecordReader {
 public:
  virtual ~RecordReader() = default;
  // Unset at the end. Throws InputError with the file and line.
  virtual std::optional<Record> next() = 0;
};

// The records of `files` in turn, within the dataset's `skip` and `max_samples`. Both arguments must outlive it.
std::unique_ptr<RecordReader> read_dataset(const DatasetConfig& dataset, const std::vector<DataFile>& files);

// JSON objects, either in one array or one after another, on a line each or indented.
std::unique_ptr<RecordReader> read_json_records(const fs::path& path);

}  // namespace drover
