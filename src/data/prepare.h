// From the config's datasets to tokenized samples.
#pragma once

#include "config/config.h"
#include "data/samples.h"
#include "data/text_codec.h"

namespace drover {

struct PreparedData {
  SampleSet train;       // In file order.
  SampleSet evaluation;  // From test_datasets or val_set_size; empty without either.
};

// Reads, formats, tokenizes, filters and splits, through the cache, and logs what was kept and dropped and why.
// `codec` may be null if all rows are ready token ids. Ids must be below `vocabulary_size`.
// Throws InputError for bad data, and when a list of datasets that is set leaves no sample.
PreparedData prepare_data(const Config& config, const TextCodec* codec, int64_t vocabulary_size);

}  // namespace drover
