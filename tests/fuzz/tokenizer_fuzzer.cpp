// The parts of an input: tokenizer.json, tokenizer_config.json, a text, special_tokens_map.json, added_tokens.json and
// config.json.
#include <algorithm>
#include <numeric>

#include "base/utf8.h"
#include "data/tokenizer/tokenizer.h"
#include "fuzzing.h"

namespace drover::fuzzing {
namespace {

void encode_and_decode(const data::Tokenizer& tokenizer, std::string_view text) {
  const data::Encoding encoding = tokenizer.encode(text, true);
  require(encoding.ids.size() == encoding.offsets.size(), "each token has a span");
  for (const data::TokenId id : encoding.ids) require(id >= 0 && id < tokenizer.size(), "an id is in the vocabulary");
  for (const data::Span span : encoding.offsets) {
    require(span.begin <= text.size() && span.end <= text.size(), "a token's span lies within the text");
  }
  require(is_utf8(tokenizer.decode(encoding.ids, false)), "decoded text is UTF-8");
}

}  // namespace

void try_input(std::string_view input) {
  static const Folder folder;
  const auto parts = parts_of<6>(input);
  folder.set("tokenizer.json", parts[0]);
  folder.set("tokenizer_config.json", parts[1]);
  folder.set("special_tokens_map.json", parts[3]);
  folder.set("added_tokens.json", parts[4]);
  folder.set("config.json", parts[5]);
  data::Tokenizer tokenizer(folder.path());
  is_accepted([&] { encode_and_decode(tokenizer, parts[2]); });
  is_accepted([&] { encode_and_decode(tokenizer, " Ab ab<s>  e\u0301İﬁ 12, it's\n한🐑▁ "); });
  is_accepted([&] {
    std::array<data::TokenId, 32> ids{};
    std::iota(ids.begin(), ids.end(), -1);
    require(is_utf8(tokenizer.decode(ids, true)), "decoded text is UTF-8");
  });
  // This writes out the whole tokenizer, as saving does.
  const std::string before = tokenizer.fingerprint();
  if (tokenizer.id_of("<new>")) return;
  tokenizer.add_token("<new>", false);
  require(tokenizer.fingerprint() != before, "a new token changes the fingerprint");
}

}  // namespace drover::fuzzing
