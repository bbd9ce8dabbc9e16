#include "data/samples.h"

#include <algorithm>

#include "data/sample_store.h"

namespace drover::data {

int64_t shared_prefix_tokens(std::span<const TokenId> before, std::span<const TokenId> document,
                             std::span<const TokenId> labels) {
  const int64_t same = std::ranges::mismatch(before, document).in2 - document.begin();
  int64_t count = 0;
  while (count < same && count + 1 < std::ssize(labels) && labels[count + 1] == not_trained) ++count;
  return count;
}

namespace {

const SampleEntry& entry_of(const auto& stores, auto member) { return stores[member.store]->entries()[member.index]; }

}  // namespace

int64_t Sample::targets() const {
  if (labels.empty()) return 0;
  return std::ranges::count_if(labels.subspan(1), [](TokenId label) { return label != not_trained; }) +
         (next != not_trained ? 1 : 0);
}

SampleSet::SampleSet(const std::shared_ptr<const SampleStore>& store) {
  members_.reserve(store->entries().size());
  for (int64_t index = 0; index < std::ssize(store->entries()); ++index) add_member(store, index);
}

int64_t SampleSet::resident_bytes() const {
  auto bytes = static_cast<int64_t>(std::span(members_).size_bytes());
  for (const auto& store : stores_) bytes += store->resident_bytes();
  return bytes;
}

int64_t SampleSet::length(int64_t index) const { return entry_of(stores_, members_[index]).length; }
int64_t SampleSet::targets(int64_t index) const { return entry_of(stores_, members_[index]).targets; }
TokenId SampleSet::highest_id(int64_t index) const { return entry_of(stores_, members_[index]).highest_id; }
bool SampleSet::continues(int64_t index) const { return entry_of(stores_, members_[index]).continues != 0; }
bool SampleSet::has_images(int64_t index) const { return entry_of(stores_, members_[index]).image_bytes > 0; }

bool SampleSet::has_images() const {
  return std::ranges::any_of(members_, [&](Member member) { return entry_of(stores_, member).image_bytes > 0; });
}

int64_t SampleSet::repeated(int64_t index) const { return entry_of(stores_, members_[index]).repeated; }

int64_t SampleSet::longest_document(int64_t index) const {
  const SampleEntry& entry = entry_of(stores_, members_[index]);
  return std::max(entry.second, entry.length - entry.second);
}

Sample SampleSet::operator[](int64_t index) const { return (*stores_[members_[index].store])[members_[index].index]; }

void SampleSet::add(const Sample& sample) {
  if (!own_) own_ = std::make_shared<SampleStore>();
  own_->add(sample);
  add_member(own_, std::ssize(own_->entries()) - 1);
}

void SampleSet::share(const SampleSet& other, int64_t index) {
  const Member member = other.members_[index];
  add_member(other.stores_[member.store], member.index);
}

void SampleSet::add_member(const std::shared_ptr<const SampleStore>& store, int64_t index) {
  const bool is_last = !stores_.empty() && stores_.back() == store;
  const size_t position = is_last ? stores_.size() - 1 : std::ranges::find(stores_, store) - stores_.begin();
  if (position == stores_.size()) stores_.push_back(store);
  members_.push_back({position, static_cast<uint64_t>(index)});
  tokens_ += store->entries()[index].length;
  targets_ += store->entries()[index].targets;
}

void SequenceSet::add_sequence(const SampleSet& from, const Sequence& sequence) {
  Sequence& copy = sequences.emplace_back();
  for (const int64_t index : sequence) {
    copy.push_back(samples.size());
    samples.add(from[index]);
  }
}

}  // namespace drover::data
