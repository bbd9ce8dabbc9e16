// What a checkpoint remembers of a data file.
#pragma once

#include <string>

namespace drover::data {

struct DataFingerprint {
  std::string file;
  std::string samples;  // A digest.
};

}  // namespace drover::data
