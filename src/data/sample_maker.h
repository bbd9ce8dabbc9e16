// Turns records into samples on all cores: formats, tokenizes, cuts and filters them.
#pragma once

#include <functional>
#include <limits>

#include "data/files/dataset_reader.h"
#include "data/format.h"

namespace drover::data {

struct SampleMaker {
  struct Limit {
    int64_t records = std::numeric_limits<int64_t>::max();
    int64_t bytes = std::numeric_limits<int64_t>::max();  // The record that passes it is the last.
  };

  const config::Config& config;
  const Format& format;
  // Gives each record as one sample of any length, for documents that will be joined.
  bool keeps_whole = false;
  std::function<void(const Sample&)> keep;
  std::function<void(double share_read)> on_progress;  // May be empty.
  Tally tally;
  // Gets the files of all records, also of those that are dropped. Null where samples cannot have images.
  std::vector<ImageFile>* image_files = nullptr;

  // Goes on until `limit` or the end, and returns whether it met the end. Samples come in order, and the error is that
  // of the first bad record: neither depends on the threads.
  bool read(DatasetReader& reader, Limit limit);
};

// Throws InputError for a sample with an id that is not below `vocabulary`.
void check_vocabulary(const SampleSet& samples, int64_t vocabulary);

}  // namespace drover::data
