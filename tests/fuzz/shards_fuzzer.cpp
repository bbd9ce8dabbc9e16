// The parts of an input: the start of a shard's header, which zeros complete, and its tokens. An input of one part is a
// file as it stands.
#include <algorithm>

#include "data/files/token_shard.h"
#include "fuzzing.h"

namespace drover::fuzzing {

void try_input(std::string_view input) {
  static const Folder folder;
  constexpr size_t header_bytes = 1024;
  const auto [header, tokens] = parts_of<2>(input);
  std::string content(header);
  if (header.size() < input.size()) content.resize(header_bytes);
  content += tokens;
  folder.set("a.bin", content);
  const data::TokenShard shard(folder.path() / "a.bin", "a.bin");
  const auto size = static_cast<size_t>(shard.size());
  require(size <= (content.size() - header_bytes) / 2, "the tokens lie within the file");

  for (const int64_t vocabulary : {int64_t{300}, int64_t{INT32_MAX}}) {
    std::vector<int32_t> ids;
    if (!is_accepted([&] { ids = shard.read(0, shard.size(), vocabulary); })) continue;
    require(std::ranges::all_of(ids, [&](int32_t id) { return id >= 0 && id < vocabulary; }),
            "ids are in the vocabulary");
    const size_t width = size > 0 ? (content.size() - header_bytes) / size : 0;
    for (size_t index = 0; index < size; ++index) {
      require(std::equal(&content[header_bytes + index * width], &content[header_bytes + index * width] + width,
                         reinterpret_cast<const char*>(&ids[index])),
              "an id is the file's bytes");
    }
    const int64_t first = shard.size() / 3;
    require(std::ranges::equal(shard.read(first, shard.size() - first, vocabulary), std::span(ids).subspan(first)),
            "a range is a part of the whole");
  }
}

}  // namespace drover::fuzzing
