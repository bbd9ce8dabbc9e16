// Where the tokens of samples lie: in memory, or in a mapped file of the cache.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "data/samples.h"

namespace drover::data {

// All of a sample but its tokens. The cache stores it as it is.
struct SampleEntry {
  int64_t start = 0;  // Of its ids among the store's tokens. Its labels, record and images follow them.
  int64_t line = 0;
  int32_t file = 0;
  int32_t length = 0;
  int32_t targets = 0;
  TokenId highest_id = 0;
  TokenId next = not_trained;
  int32_t continues = 0;
  int32_t second = 0;
  int32_t repeated = 0;
  int32_t is_undesirable = 0;
  int32_t record_bytes = 0;
  int64_t image_bytes = 0;
};

SampleEntry entry_for(const Sample& sample, int64_t start, int32_t file);

// The sample's record and images as they lie among the tokens, filled up to a whole number of them.
std::vector<TokenId> stored_record(const Sample& sample);

class SampleStore {
 public:
  SampleStore() = default;
  // The tokens lie at the start of `tokens`.
  SampleStore(std::unique_ptr<MappedFile> tokens, std::vector<SampleEntry> entries, std::vector<std::string> files);

  const std::vector<SampleEntry>& entries() const { return entries_; }
  Sample operator[](int64_t index) const;
  void add(const Sample& sample);  // Only to one in memory.
  int64_t resident_bytes() const;

 private:
  std::unique_ptr<MappedFile> mapped_;
  std::vector<TokenId> tokens_;
  std::vector<SampleEntry> entries_;
  std::vector<std::string> files_;
};

}  // namespace drover::data
