// One entry of `datasets`, read, tokenized and filtered.
#pragma once

#include <vector>

#include "config/config.h"
#include "data/samples.h"
#include "data/tally.h"
#include "data/text_codec.h"

namespace drover {

struct Dataset {
  SampleSet samples;
  std::vector<bool> continues;  // For each sample: whether it is a further row of the document before it.
  Tally tally;
};

// Takes it from the cache, or builds and stores it, and logs which. `codec` may be null for ready token ids.
Dataset load_dataset(const Config& config, const DatasetConfig& entry, const TextCodec* codec);

}  // namespace drover
