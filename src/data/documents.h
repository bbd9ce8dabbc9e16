// The documents of a sample.
#pragma once

#include <vector>

#include "data/samples.h"

namespace drover::data {

// The sample itself, or a pair's chosen and rejected side.
inline std::vector<Sample> documents_of(const Sample& sample) {
  if (sample.second == 0) return {sample};
  return {{sample.ids.first(sample.second), sample.labels.first(sample.second), sample.place},
          {sample.ids.subspan(sample.second), sample.labels.subspan(sample.second), sample.place}};
}

}  // namespace drover::data
