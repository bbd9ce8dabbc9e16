// Tokens that are found in the text as they stand, before it is split into words.
#pragma once

#include <bitset>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "data/tokenizer/normalizer.h"
#include "data/tokenizer/vocabulary.h"

namespace drover::data::tokenizing {

struct AddedToken {
  std::string content;
  bool special = false;
  bool normalized = false;   // Looked for in the normalised text.
  bool single_word = false;  // Not next to a letter or digit.
  bool lstrip = false;       // Takes the whitespace before it.
  bool rstrip = false;

  static AddedToken plain(std::string content, bool special) { return {std::move(content), special, !special}; }

  bool operator==(const AddedToken&) const = default;
};

// An added token in a text, or with no_token the text between two.
struct Segment {
  TokenId id;
  Span span;
};

// Finds the longest of a set of strings at a position.
class TokenTrie {
 public:
  void insert(std::string_view text, TokenId id);  // The first id for a text stays.
  Segment longest_at(std::string_view text, size_t at) const;

 private:
  std::bitset<256> first_bytes_;
  std::unordered_map<size_t, size_t> children_;  // By node * 256 + byte.
  std::vector<TokenId> ids_{no_token};           // By node; the root is 0.
};

class AddedTokens {
 public:
  struct Entry {
    AddedToken token;
    std::string spelling;  // What is looked for and decoded: the content, normalised if the token asks for that.
  };

  // Both must outlive this. With `split_special`, special tokens in a text are read as ordinary text.
  AddedTokens(const Vocabulary& vocabulary, const Normalizer& normalizer, bool split_special);

  // A known token keeps its id and takes the new options, but stays special. An empty one is ignored.
  TokenId add(AddedToken token);

  TokenId id_of(std::string_view content) const;  // Or no_token.
  const Entry* find(TokenId id) const;
  const std::map<TokenId, Entry>& all() const { return entries_; }

  // Cuts `text` at the tokens whose `normalized` option is as given. No segment is empty.
  std::vector<Segment> split(std::string_view text, bool normalized) const;

 private:
  TokenId next_id() const;
  bool touches_a_word(std::string_view text, Span span) const;

  const Vocabulary& vocabulary_;
  const Normalizer& normalizer_;
  bool split_special_;
  Pattern word_character_;
  std::map<TokenId, Entry> entries_;
  std::map<std::string, TokenId, std::less<>> ids_;
  TokenTrie raw_trie_;
  TokenTrie normalized_trie_;
};

}  // namespace drover::data::tokenizing
