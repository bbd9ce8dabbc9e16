#include "data/samples.h"

#include <algorithm>

namespace drover {

int64_t Sample::targets() const {
  if (labels.empty()) return 0;
  return std::ranges::count_if(labels.subspan(1), [](TokenId label) { return label != not_trained; });
}

Sample SampleSet::operator[](int64_t index) const {
  const Origin& origin = origins_[index];
  return {std::span(ids_).subspan(starts_[index], length(index)),
          std::span(labels_).subspan(starts_[index], length(index)),
          {files_[origin.file], origin.line}};
}

void SampleSet::add(const Sample& sample) {
  if (files_.empty() || files_.back() != sample.place.file) files_.push_back(sample.place.file);
  ids_.insert(ids_.end(), sample.ids.begin(), sample.ids.end());
  labels_.insert(labels_.end(), sample.labels.begin(), sample.labels.end());
  starts_.push_back(std::ssize(ids_));
  origins_.push_back({std::ssize(files_) - 1, sample.place.line});
  targets_ += sample.targets();
}

}  // namespace drover
