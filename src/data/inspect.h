// Prepared samples in forms that people and scripts can check.
#pragma once

#include <cstdint>
#include <string>

#include "base/files.h"
#include "data/samples.h"
#include "data/text_codec.h"

namespace drover {

// Writes a JSON line for each sample: `source`, `line`, `input_ids`, `labels` and `position_ids`.
void dump_samples(const SampleSet& samples, const fs::path& file);

// The first `count` samples as text, with control characters made visible and trained tokens marked: green with
// `colour`, otherwise between double brackets. Without a codec, tokens are shown as their ids.
std::string show_samples(const SampleSet& samples, const TextCodec* codec, int64_t count, bool colour);

}  // namespace drover
