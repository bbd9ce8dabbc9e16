#include "train/objectives/mismatches.h"

#include <algorithm>

namespace drover::train {
namespace {

int64_t prompt_length(const data::Sample& sample) {
  return std::ranges::find_if(sample.labels, [](data::TokenId label) { return label != data::not_trained; }) -
         sample.labels.begin();
}

}  // namespace

data::SequenceSet Mismatches::of(std::span<const data::Sequence> sequences) {
  std::vector<int64_t> batch;
  for (const data::Sequence& sequence : sequences) batch.insert(batch.end(), sequence.begin(), sequence.end());
  std::ranges::sort(batch);
  // One that is alone takes the reply of the sample before it in the data.
  int64_t before = batch.size() > 1 ? batch.back() : (batch.front() + samples_.size() - 1) % samples_.size();
  for (const int64_t index : batch) {
    if (partners_[index] < 0) partners_[index] = before;
    before = index;
  }

  data::SequenceSet mismatched;
  for (const data::Sequence& sequence : sequences) {
    mismatched.sequences.emplace_back();
    for (const int64_t index : sequence) {
      const data::Sample own = samples_[index], other = samples_[partners_[index]];
      std::vector<data::TokenId> ids(own.ids.begin(), own.ids.begin() + prompt_length(own));
      std::vector<data::TokenId> labels(ids.size(), data::not_trained);
      std::vector<data::Image> images = data::images_within(own.images(), {0, std::ssize(ids)});
      std::ranges::move(
          data::images_within(other.images(), {prompt_length(other), most_tokens_ - std::ssize(ids)}, std::ssize(ids)),
          std::back_inserter(images));
      ids.insert(ids.end(), other.ids.begin() + prompt_length(other), other.ids.end());
      labels.insert(labels.end(), other.labels.begin() + prompt_length(other), other.labels.end());
      const auto length = static_cast<size_t>(std::min(std::ssize(ids), most_tokens_));
      mismatched.sequences.back().push_back(mismatched.samples.size());
      mismatched.samples.add({.ids = {ids.data(), length},
                              .labels = {labels.data(), length},
                              .place = own.place,
                              .packed_images = data::pack_images(images)});
    }
  }
  return mismatched;
}

}  // namespace drover::train
