// The third stage of a tokenizer: byte-pair encoding of words.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/pre_tokenizer.h"
#include "data/tokenizer/setting.h"
#include "data/tokenizer/vocabulary.h"

namespace drover::data::tokenizing {

class Bpe {
 public:
  // `model` is that part of tokenizer.json. The vocabulary must outlive this.
  Bpe(const Setting& model, const Vocabulary& vocabulary);

  void append_tokens(const Words& words, Encoding& encoding) const;

 private:
  // A link in the list of a word's tokens. One that was merged into its left neighbour has no_token.
  struct Symbol {
    TokenId id;
    uint32_t size;  // In bytes.
    int32_t previous;
    int32_t next;
  };

  void spell(std::string_view word, std::vector<Symbol>& symbols) const;
  void merge(std::vector<Symbol>& symbols, std::vector<uint64_t>& queue) const;
  TokenId unknown_id() const;

  const Vocabulary& vocabulary_;
  std::optional<std::string> unknown_token_;
  bool fuse_unknown_;
  bool ignore_merges_;
  std::vector<TokenId> low_character_ids_;   // By code point.
  std::array<TokenId, 256> fallback_ids_{};  // By byte; all no_token without byte fallback.
  // By id: merging the token's own text was seen to give the token, so a word that equals it needs no merging.
  mutable std::vector<std::atomic<bool>> merges_whole_;
};

}  // namespace drover::data::tokenizing
