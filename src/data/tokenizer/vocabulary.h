// The tokens and merges of a byte-pair encoding.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/tokenizer.h"

namespace drover::data::tokenizing {

constexpr TokenId no_token = -1;

struct Merge {
  TokenId left = no_token;
  TokenId right = no_token;
  TokenId result = no_token;
};

// Both indexes are open-addressed: they are built at every start and searched several times for each byte encoded.
class Vocabulary {
 public:
  Vocabulary(size_t max_tokens, size_t max_merges);

  bool add_token(std::string_view token, TokenId id);  // False if the token or the id is taken.
  void add_merge(Merge merge);                         // In order of rank. A repeated pair takes its last rank.

  TokenId id_of(std::string_view token) const { return token_slots_[token_slot(token)]; }  // Or no_token.
  const std::string* token_of(TokenId id) const;                                           // Or null.
  int32_t rank_of(TokenId left, TokenId right) const { return merge_slots_[merge_slot(left, right)].rank; }  // Or -1.
  const std::vector<Merge>& merges() const { return merges_; }

  TokenId token_count() const { return token_count_; }
  TokenId id_limit() const { return static_cast<TokenId>(tokens_.size()); }  // Above the count if ids are left out.

 private:
  struct MergeSlot {
    TokenId left = no_token;
    TokenId right = no_token;
    int32_t rank = -1;
  };

  size_t token_slot(std::string_view token) const;
  size_t merge_slot(TokenId left, TokenId right) const;

  std::vector<std::optional<std::string>> tokens_;
  TokenId token_count_ = 0;
  std::vector<Merge> merges_;
  std::vector<TokenId> token_slots_;
  std::vector<MergeSlot> merge_slots_;
};

}  // namespace drover::data::tokenizing
