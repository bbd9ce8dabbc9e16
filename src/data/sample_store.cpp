#include "data/sample_store.h"

#include <algorithm>

#include "data/documents.h"

namespace drover::data {
namespace {

int64_t tokens_for_bytes(size_t bytes) { return static_cast<int64_t>((bytes + sizeof(TokenId) - 1) / sizeof(TokenId)); }

int32_t repeated_in_pair(const Sample& sample) {
  if (sample.second == 0) return 0;
  int64_t count = shared_prefix_tokens(sample.ids.first(sample.second), sample.ids.subspan(sample.second),
                                       sample.labels.subspan(sample.second));
  // Different images may have the same tokens.
  const std::vector<Image> chosen = images_of_document(sample, 0), rejected = images_of_document(sample, 1);
  const auto [one, other] = std::ranges::mismatch(chosen, rejected, {}, &Image::key, &Image::key);
  if (one != chosen.end()) count = std::min(count, one->tokens.first);
  if (other != rejected.end()) count = std::min(count, other->tokens.first);
  return static_cast<int32_t>(count);
}

}  // namespace

std::vector<TokenId> stored_record(const Sample& sample) {
  std::vector<TokenId> tokens(tokens_for_bytes(sample.record.size() + sample.packed_images.size()));
  std::ranges::copy(sample.packed_images, std::ranges::copy(sample.record, reinterpret_cast<char*>(tokens.data())).out);
  return tokens;
}

SampleEntry entry_for(const Sample& sample, int64_t start, int32_t file) {
  TokenId highest = std::max(0, sample.next);
  for (const std::span<const TokenId> tokens : {sample.ids, sample.labels}) {
    for (const TokenId token : tokens) highest = std::max(highest, token);
  }
  return {start,
          sample.place.line,
          file,
          static_cast<int32_t>(sample.ids.size()),
          static_cast<int32_t>(sample.targets()),
          highest,
          sample.next,
          sample.continues ? 1 : 0,
          sample.second,
          repeated_in_pair(sample),
          sample.is_undesirable ? 1 : 0,
          static_cast<int32_t>(sample.record.size()),
          std::ssize(sample.packed_images)};
}

SampleStore::SampleStore(std::unique_ptr<MappedFile> tokens, std::vector<SampleEntry> entries,
                         std::vector<std::string> files)
    : mapped_(std::move(tokens)), entries_(std::move(entries)), files_(std::move(files)) {}

Sample SampleStore::operator[](int64_t index) const {
  const SampleEntry& entry = entries_[index];
  const int64_t record_start = 2 * int64_t{entry.length};
  const int64_t count = record_start + tokens_for_bytes(entry.record_bytes + entry.image_bytes);
  const std::span<const TokenId> tokens = mapped_ ? mapped_->view<TokenId>(entry.start * sizeof(TokenId), count)
                                                  : std::span(tokens_).subspan(entry.start, count);
  const std::string_view rest(reinterpret_cast<const char*>(tokens.data() + record_start),
                              entry.record_bytes + entry.image_bytes);
  return {tokens.first(entry.length),
          tokens.subspan(entry.length, entry.length),
          {files_[entry.file], entry.line},
          entry.next,
          entry.continues != 0,
          entry.second,
          entry.is_undesirable != 0,
          rest.substr(0, entry.record_bytes),
          rest.substr(entry.record_bytes)};
}

void SampleStore::add(const Sample& sample) {
  if (files_.empty() || files_.back() != sample.place.file) files_.push_back(sample.place.file);
  entries_.push_back(entry_for(sample, std::ssize(tokens_), static_cast<int32_t>(files_.size() - 1)));
  tokens_.insert(tokens_.end(), sample.ids.begin(), sample.ids.end());
  tokens_.insert(tokens_.end(), sample.labels.begin(), sample.labels.end());
  const std::vector<TokenId> record = stored_record(sample);
  tokens_.insert(tokens_.end(), record.begin(), record.end());
}

int64_t SampleStore::resident_bytes() const {
  const uint64_t tokens =
      mapped_ ? std::min<uint64_t>(mapped_->size(), MappedFile::most_resident) : std::span(tokens_).size_bytes();
  return static_cast<int64_t>(tokens + std::span(entries_).size_bytes());
}

}  // namespace drover::data
