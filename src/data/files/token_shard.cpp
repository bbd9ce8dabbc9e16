#include "data/files/token_shard.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace drover::data {
namespace {

static_assert(std::endian::native == std::endian::little);

using Header = std::array<int32_t, 256>;

struct Form {
  int32_t magic;
  int32_t version;
};
constexpr Form narrow_form{20240520, 1};
constexpr Form wide_form{20240801, 7};

template <typename Stored>
std::vector<int32_t> read_ids(const MappedFile& file, int64_t first, int64_t count, int64_t vocabulary,
                              const std::string& name) {
  const std::span<const Stored> ids = file.view<Stored>(sizeof(Header) + first * sizeof(Stored), count);
  const auto outside = std::ranges::find_if(ids, [&](int64_t id) { return id >= vocabulary; });
  if (outside == ids.end()) return {ids.begin(), ids.end()};
  throw InputError({name},
                   fmt::format("token {} has the id {}, which is outside the model's vocabulary of {}",
                               first + (outside - ids.begin()) + 1, *outside, vocabulary),
                   "Use shards that were made with the model's tokenizer");
}

}  // namespace

bool opens_like_token_shard(std::string_view head) {
  int32_t magic = 0;
  if (head.size() >= sizeof magic) std::memcpy(&magic, head.data(), sizeof magic);
  return magic == narrow_form.magic || magic == wide_form.magic;
}

TokenShard::TokenShard(const fs::path& path, std::string name) : file_(path), name_(std::move(name)) {
  const std::span<const char> head = file_.view<char>(0, std::min<uint64_t>(file_.size(), sizeof(Header)));
  if (!opens_like_token_shard({head.data(), head.size()})) {
    throw InputError({name_}, "is not a token shard: it lacks llm.c's header",
                     "Write shards with `drover preprocess --shards`, or choose another `type`");
  }
  constexpr std::string_view remedy = "Copy or download the file again";
  if (head.size() < sizeof(Header)) throw InputError({name_}, "is cut off inside its header", remedy);
  const std::span<const int32_t> header = file_.view<int32_t>(0, 3);
  is_wide_ = header[0] == wide_form.magic;
  if (const int32_t version = (is_wide_ ? wide_form : narrow_form).version; header[1] != version) {
    throw InputError({name_}, fmt::format("is a token shard of version {}, and not {}", header[1], version),
                     "Write it again with `drover preprocess --shards`");
  }
  size_ = header[2];
  const auto held = static_cast<int64_t>(file_.size() - sizeof(Header));
  if (size_ * (is_wide_ ? 4 : 2) != held) {
    throw InputError({name_}, fmt::format("has {} bytes of tokens, and its header counts {} tokens", held, size_),
                     remedy);
  }
}

std::vector<int32_t> TokenShard::read(int64_t first, int64_t count, int64_t vocabulary) const {
  return (is_wide_ ? read_ids<uint32_t> : read_ids<uint16_t>)(file_, first, count, vocabulary, name_);
}

void write_token_shard(const fs::path& path, std::span<const int32_t> ids, int64_t vocabulary) {
  const bool is_wide = vocabulary > (1 << 16);
  const Form& form = is_wide ? wide_form : narrow_form;
  const Header header = {form.magic, form.version, static_cast<int32_t>(ids.size())};
  AtomicFile file(path);
  file.write(header.data(), sizeof header);
  if (is_wide) file.write(ids.data(), ids.size_bytes());
  constexpr size_t block = 1 << 20;
  for (size_t first = 0; !is_wide && first < ids.size(); first += block) {
    const std::span<const int32_t> part = ids.subspan(first, std::min(block, ids.size() - first));
    const std::vector<uint16_t> narrow(part.begin(), part.end());
    file.write(narrow.data(), std::span(narrow).size_bytes());
  }
  file.commit();
}

}  // namespace drover::data
