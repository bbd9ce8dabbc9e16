// The documents of a sample.
#pragma once

#include <vector>

#include "data/samples.h"

namespace drover::data {

// Those of document 0 or 1, counted from its start, plus `offset`.
inline std::vector<Image> images_of_document(const Sample& sample, size_t document, int64_t offset = 0) {
  const bool is_chosen = document == 0 && sample.second > 0;
  return images_within(
      sample.images(),
      is_chosen ? Range{0, sample.second} : Range{sample.second, std::ssize(sample.ids) - sample.second}, offset);
}

// The sample itself, or a pair's chosen and rejected side.
inline std::vector<Sample> documents_of(const Sample& sample) {
  if (sample.second == 0) return {sample};
  return {{sample.ids.first(sample.second), sample.labels.first(sample.second), sample.place},
          {sample.ids.subspan(sample.second), sample.labels.subspan(sample.second), sample.place}};
}

}  // namespace drover::data
