// One entry of `datasets`, read, tokenized and filtered.
#pragma once

#include "config/config.h"
#include "data/image_source.h"
#include "data/samples.h"
#include "data/tally.h"
#include "data/text_codec.h"

namespace drover::data {

class Format;

struct Dataset {
  SampleSet samples;
  Tally tally;
  std::vector<ImageFile> image_files;
};

// Takes it from the cache, or builds and stores it, and logs which. `codec` may be null for ready token ids.
Dataset load_dataset(const config::Config& config, const config::DatasetConfig& entry, const TextCodec* codec);

// All that decides which samples a dataset's files give. The files' content does not count.
std::string sample_settings_key(const config::DataConfig& config, const config::DatasetConfig& entry,
                                const Format& format);

}  // namespace drover::data
