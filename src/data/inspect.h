// Prepared samples in forms that people and scripts can check.
#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>

#include "base/files.h"
#include "data/samples.h"
#include "data/text_codec.h"

namespace drover::data {

// Writes a JSON line for each sample: `source`, `line`, `input_ids`, `labels`, `position_ids` and any `images`. A pair
// has the last four under `chosen` and `rejected`, and KTO's sample a `label`. The file is written in place and not
// renamed, since it may be a pipe or a device.
class SampleDump {
 public:
  SampleDump(fs::path file, const config::Config& config) : file_(std::move(file)), config_(config) {}

  void add(const SampleSet& samples);
  bool is_standard_output() const;

 private:
  fs::path file_;
  const config::Config& config_;
  std::optional<std::ofstream> out_;  // Opened with the first samples, so that bad data leaves an earlier dump alone.
};

// The first `count` samples as text, with control characters made visible and trained tokens marked: green with
// `colour`, otherwise between double brackets. Without a codec, tokens are shown as their ids.
std::string show_samples(const SampleSet& samples, config::DataKind kind, const TextCodec* codec, int64_t count,
                         bool colour);

}  // namespace drover::data
