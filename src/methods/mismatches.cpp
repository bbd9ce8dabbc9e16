#include "methods/mismatches.h"

#include <algorithm>

namespace drover {
namespace {

int64_t prompt_length(const Sample& sample) {
  return std::ranges::find_if(sample.labels, [](TokenId label) { return label != not_trained; }) -
         sample.labels.begin();
}

}  // namespace

RowSet Mismatches::of(std::span<const Row> rows) {
  std::vector<int64_t> batch;
  for (const Row& row : rows) batch.insert(batch.end(), row.begin(), row.end());
  std::ranges::sort(batch);
  // One that is alone takes the reply of the sample before it in the data.
  int64_t before = batch.size() > 1 ? batch.back() : (batch.front() + samples_.size() - 1) % samples_.size();
  for (const int64_t index : batch) {
    if (partners_[index] < 0) partners_[index] = before;
    before = index;
  }

  RowSet mismatched;
  for (const Row& row : rows) {
    mismatched.rows.emplace_back();
    for (const int64_t index : row) {
      const Sample own = samples_[index], other = samples_[partners_[index]];
      std::vector<TokenId> ids(own.ids.begin(), own.ids.begin() + prompt_length(own));
      std::vector<TokenId> labels(ids.size(), not_trained);
      ids.insert(ids.end(), other.ids.begin() + prompt_length(other), other.ids.end());
      labels.insert(labels.end(), other.labels.begin() + prompt_length(other), other.labels.end());
      const auto length = static_cast<size_t>(std::min(std::ssize(ids), most_tokens_));
      mismatched.rows.back().push_back(mismatched.samples.size());
      mismatched.samples.add({{ids.data(), length}, {labels.data(), length}, own.place});
    }
  }
  return mismatched;
}

}  // namespace drover
