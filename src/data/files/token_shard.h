// The token shards of llm.c and modded-nanogpt: 256 little-endian int32 (magic, version, count, zeros), then the ids.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/mapped_file.h"

namespace drover::data {

bool opens_like_token_shard(std::string_view head);

class TokenShard {
 public:
  // Throws InputError, at `name`, unless the file is a whole shard.
  TokenShard(const fs::path& path, std::string name);

  int64_t size() const { return size_; }
  // The range must lie within the shard. Throws InputError for an id that is not below `vocabulary`.
  std::vector<int32_t> read(int64_t first, int64_t count, int64_t vocabulary) const;

 private:
  MappedFile file_;
  std::string name_;
  bool is_wide_ = false;
  int64_t size_ = 0;
};

// The ids take 16 bits if `vocabulary` allows it, and otherwise 32. There are fewer than 2^31.
void write_token_shard(const fs::path& path, std::span<const int32_t> ids, int64_t vocabulary);

}  // namespace drover::data
