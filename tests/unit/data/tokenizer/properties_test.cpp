// What holds for any text, with a byte-level BPE of any merges.
#include "support/properties.h"

#include <array>

#include "base/json.h"
#include "data/tokenizer/tokenizer.h"
#include "support/scratch.h"

namespace drover::data {
namespace {

std::string as_utf8(char32_t code) {
  if (code < 0x80) return {static_cast<char>(code)};
  const int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  std::string text(1, static_cast<char>((0xFF80 >> more) | (code >> (6 * more))));
  for (int shift = 6 * (more - 1); shift >= 0; shift -= 6) text += static_cast<char>(0x80 | ((code >> shift) & 0x3F));
  return text;
}

// Bytes that print stand for themselves, and the others for the characters from U+0100 on.
Json byte_vocabulary() {
  Json vocabulary = Json::object();
  for (char32_t byte = 0, moved = 0x100; byte < 256; ++byte) {
    const bool prints = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    vocabulary[as_utf8(prints ? byte : moved++)] = static_cast<int>(byte);
  }
  return vocabulary;
}

Tokenizer any_tokenizer(const testing::ScratchFolder& folder) {
  Json vocabulary = byte_vocabulary(), merges = Json::array();
  std::vector<std::string> tokens = {"a", "b", "1", "Ġ", "Ċ", "Ã", "©"};
  for (int tries = 0; tries < 40; ++tries) {
    const std::string left = *rc::gen::elementOf(tokens), right = *rc::gen::elementOf(tokens);
    if (vocabulary.contains(left + right)) continue;
    vocabulary.emplace(left + right, vocabulary.size());
    tokens.push_back(left + right);
    merges.push_back(Json::array({left, right}));
  }
  const Json bytes = {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", *rc::gen::arbitrary<bool>()}};
  const Json file = {{"pre_tokenizer", bytes},
                     {"decoder", bytes},
                     {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", merges}}}};
  folder.write("tokenizer.json", file.dump());
  Tokenizer tokenizer(folder.path());
  tokenizer.add_token("<s>", true);
  return tokenizer;
}

std::string any_text() {
  const std::array<std::string, 9> common = {"a", "b", "ab", "1", " ", "\n", "é", "<s>", "<s"};
  const auto character = rc::gen::map(rc::gen::inRange<uint32_t>(0, 0x10F800),
                                      [](uint32_t code) { return as_utf8(code < 0xD800 ? code : code + 0x800); });
  const auto piece = rc::gen::weightedOneOf<std::string>({{5, rc::gen::elementOf(common)}, {1, character}});
  std::string text;
  for (const std::string& part : *rc::gen::container<std::vector<std::string>>(piece)) text += part;
  return text;
}

TEST(TokenizerProperties, DecodingGivesTheTextBackAndOffsetsCoverIt) {
  const testing::ScratchFolder folder;
  testing::expect_property([&] {
    const Tokenizer tokenizer = any_tokenizer(folder);
    const std::string text = any_text();
    const Encoding encoding = tokenizer.encode(text, false);
    RC_ASSERT(tokenizer.decode(encoding.ids, false) == text);
    Span before;
    for (const Span& span : encoding.offsets) {
      RC_ASSERT(span.begin >= before.begin && span.begin <= before.end);
      RC_ASSERT(span.end >= before.end && span.end > span.begin);
      before = span;
    }
    RC_ASSERT(before.end == text.size());
  });
}

TEST(TokenizerProperties, NothingMergesAcrossASpecialToken) {
  const testing::ScratchFolder folder;
  testing::expect_property([&] {
    const Tokenizer tokenizer = any_tokenizer(folder);
    const std::string left = any_text(), right = any_text();
    std::vector<TokenId> ids = tokenizer.encode(left, false).ids;
    ids.push_back(tokenizer.id_of("<s>").value());
    for (const TokenId id : tokenizer.encode(right, false).ids) ids.push_back(id);
    RC_ASSERT(tokenizer.encode(left + "<s>" + right, false).ids == ids);
  });
}

}  // namespace
}  // namespace drover::data
