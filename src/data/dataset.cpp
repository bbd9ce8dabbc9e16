#include "data/dataset.h"

#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <exception>

#include "base/log.h"
#include "base/progress.h"
#include "base/words.h"
#include "data/cache.h"
#include "data/format.h"
#include "data/reader.h"

namespace drover {
namespace {

// Records that are held and tokenized together.
struct Batch {
  std::vector<Record> records;
  std::exception_ptr failure;  // What ended the reading. It waits, since an earlier record may be bad too.
  bool is_last = false;
};

Batch read_batch(RecordReader& reader) {
  constexpr size_t most_records = 2048;
  constexpr size_t most_bytes = size_t{8} << 20;
  Batch batch;
  try {
    for (size_t bytes = 0; batch.records.size() < most_records && bytes < most_bytes;) {
      std::optional<Record> record = reader.next();
      batch.is_last = !record;
      if (!record) break;
      bytes += record->bytes;
      batch.records.push_back(std::move(*record));
    }
  } catch (const InputError&) {
    batch.failure = std::current_exception();
  }
  return batch;
}

void add_if_trained(const Sample& sample, bool continues, Dataset& dataset) {
  if (sample.targets() == 0) {
    dataset.tally.add(continues ? Remark::lone_token : Remark::no_target, sample.place);
    return;
  }
  dataset.samples.add(sample);
  dataset.continues.push_back(continues);
}

void add_record(const Encoded& encoded, const Place& place, const Config& config, Dataset& dataset) {
  const int64_t length = std::ssize(encoded.ids);
  const auto row_from = [&](int64_t start, int64_t line) {
    const int64_t count = std::min(config.sequence_len, length - start);
    return Sample{std::span(encoded.ids).subspan(start, count),
                  std::span(encoded.labels).subspan(start, count),
                  {place.file, line}};
  };
  if (length < config.min_sample_len) return dataset.tally.add(Remark::too_short, place);
  if (length > config.sequence_len && encoded.row_lines.empty()) {
    if (config.excess_length_strategy == ExcessLength::raise) {
      throw InputError(place,
                       fmt::format("the sample has {} tokens, and `sequence_len` is {}", length, config.sequence_len),
                       "Raise `sequence_len`, or set `excess_length_strategy` to drop or truncate");
    }
    if (config.excess_length_strategy == ExcessLength::drop) return dataset.tally.add(Remark::too_long, place);
    dataset.tally.add(Remark::truncated, place);
  }
  dataset.tally.add(Remark::seam, place, encoded.seams);
  for (const Remark remark : encoded.remarks) dataset.tally.add(remark, place);
  add_if_trained(row_from(0, place.line), false, dataset);
  for (int64_t row = 1; row < std::ssize(encoded.row_lines); ++row) {
    add_if_trained(row_from(row * config.sequence_len, encoded.row_lines[row]), true, dataset);
  }
}

// Tokenizes in parallel, and then adds in order: samples and errors do not depend on the threads.
void add_batch(const Batch& batch, const Format& format, const Config& config, Dataset& dataset) {
  const int64_t count = std::ssize(batch.records);
  std::vector<Encoded> encoded(count);
  std::vector<std::exception_ptr> failures(count);
#pragma omp parallel for schedule(dynamic) num_threads(config.threads.value_or(omp_get_max_threads()))
  for (int64_t index = 0; index < count; ++index) {
    try {
      encoded[index] = format.encode(batch.records[index]);
    } catch (...) {
      failures[index] = std::current_exception();
    }
  }
  for (int64_t index = 0; index < count; ++index) {
    if (failures[index]) std::rethrow_exception(failures[index]);
    add_record(encoded[index], batch.records[index].place, config, dataset);
  }
  if (batch.failure) std::rethrow_exception(batch.failure);
}

Dataset build(const Config& config, const DatasetConfig& entry, const std::vector<DataFile>& files,
              const Format& format) {
  constexpr double seconds_between_lines = 10;
  int64_t total_bytes = 0;
  for (const DataFile& file : files) total_bytes += static_cast<int64_t>(RandomAccessFile(file.path).size());
  Progress progress("Tokenizing", total_bytes, seconds_between_lines);
  const std::unique_ptr<RecordReader> reader = read_dataset(entry, files);
  Dataset dataset;
  int64_t bytes = 0;
  for (bool done = false; !done;) {
    const Batch batch = read_batch(*reader);
    add_batch(batch, format, config, dataset);
    for (const Record& record : batch.records) bytes += static_cast<int64_t>(record.bytes);
    done = batch.is_last;
    progress.update(done ? total_bytes : bytes, fmt::format("{} samples", format_count(dataset.samples.size())));
  }
  return dataset;
}

std::string cache_key(const Config& config, const DatasetConfig& entry, const std::vector<DataFile>& files,
                      const Format& format) {
  Digest key;
  format.add_settings(key.add_field(format.name()));
  key.add_field(fmt::format("{} {} {} {} {}", entry.skip, entry.max_samples.value_or(-1), config.sequence_len,
                            config.min_sample_len, static_cast<int>(config.excess_length_strategy)));
  for (const DataFile& file : files) {
    key.add_field(fmt::format("{} {}", static_cast<int>(file.kind), Digest().add_file(file.path).hex()));
  }
  return key.hex();
}

}  // namespace

Dataset load_dataset(const Config& config, const DatasetConfig& entry, const TextCodec* codec) {
  const std::vector<DataFile> files = find_data_files(entry);
  std::string name = files.front().path.string();
  if (files.size() > 1) name += fmt::format(" and {} more", files.size() - 1);

  std::unique_ptr<Format> format;
  if (const std::optional<Record> first = read_dataset(entry, files)->next()) {
    format = choose_format(config, entry, codec, *first);
  } else if (entry.skip > 0) {
    throw InputError(entry.place, fmt::format("`skip` leaves no record of {}", name),
                     "Lower it; a text file counts as one record");
  } else {
    throw InputError({name}, "holds no records", "Add data, or remove the dataset from the config");
  }

  const CacheEntry cache(config, cache_key(config, entry, files, *format), files);
  std::optional<Dataset> dataset = cache.load();
  const bool reused = dataset.has_value();
  if (!reused) {
    dataset = build(config, entry, files, *format);
    cache.store(*dataset);
  }
  const int64_t count = dataset->samples.size();
  log_info(fmt::format("{} ({}): {} sample{}, {}", name, format->name(), format_count(count), count == 1 ? "" : "s",
                       reused ? "reused from the cache" : "built"));
  dataset->tally.log(config);
  return std::move(*dataset);
}

}  // namespace drover
