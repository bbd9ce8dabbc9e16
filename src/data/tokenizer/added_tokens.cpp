// Giving ids to added tokens, and finding them in text.
#include "data/tokenizer/added_tokens.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "data/tokenizer/limits.h"

namespace drover::data::tokenizing {

void TokenTrie::insert(std::string_view text, TokenId id) {
  if (text.empty()) return;
  first_bytes_.set(static_cast<unsigned char>(text.front()));
  size_t node = 0;
  for (const unsigned char byte : text) {
    const auto [child, is_new] = children_.try_emplace(node * 256 + byte, ids_.size());
    if (is_new) ids_.push_back(no_token);
    node = child->second;
  }
  if (ids_[node] == no_token) ids_[node] = id;
}

Segment TokenTrie::longest_at(std::string_view text, size_t at) const {
  Segment longest{no_token, {at, at}};
  if (!first_bytes_[static_cast<unsigned char>(text[at])]) return longest;
  size_t node = 0;
  for (size_t end = at; end < text.size();) {
    const auto child = children_.find(node * 256 + static_cast<unsigned char>(text[end++]));
    if (child == children_.end()) break;
    node = child->second;
    if (ids_[node] != no_token) longest = {ids_[node], {at, end}};
  }
  return longest;
}

AddedTokens::AddedTokens(const Vocabulary& vocabulary, const Normalizer& normalizer, bool split_special)
    : vocabulary_(vocabulary),
      normalizer_(normalizer),
      split_special_(split_special),
      word_character_(Pattern::regex(fmt::format("[{}]", word_characters))) {}

// Ids written beside added tokens count for nothing in `tokenizers`: it numbers them on from the count of the others.
TokenId AddedTokens::next_id() const {
  return std::max(vocabulary_.token_count(), entries_.empty() ? 0 : entries_.rbegin()->first + 1);
}

TokenId AddedTokens::add(AddedToken token) {
  if (token.content.empty()) return no_token;
  if (token.content.size() > max_added_token_bytes) {
    throw InputError(
        {}, fmt::format("the added token \"{:.20}...\" is longer than {} bytes", token.content, max_added_token_bytes),
        "Shorten it, or remove it from the config or the tokenizer's files");
  }
  TokenId id = id_of(token.content);
  if (id == no_token) id = vocabulary_.id_of(token.content);
  if (id == no_token) {
    id = next_id();
    if (const std::string* owner = vocabulary_.token_of(id)) {
      throw InputError({},
                       fmt::format("the added token \"{}\" would share id {} with \"{}\"", token.content, id, *owner),
                       "Close the gaps between the ids of model.vocab in tokenizer.json");
    }
  }
  const Entry* old = find(id);
  const bool changes_trie = old != nullptr && old->token.normalized != token.normalized;
  if (old != nullptr && old->token.special) token.special = true;
  std::string spelling = token.content;
  if (token.normalized) spelling = normalizer_.normalize(token.content, {0, token.content.size()}).bytes();
  ids_[token.content] = id;
  entries_[id] = {std::move(token), std::move(spelling)};

  const auto index = [&](TokenId indexed, const Entry& entry) {
    (entry.token.normalized ? normalized_trie_ : raw_trie_).insert(entry.spelling, indexed);
  };
  if (changes_trie) {
    raw_trie_ = {};
    normalized_trie_ = {};
    for (const auto& [indexed, entry] : entries_) index(indexed, entry);
  } else {
    index(id, entries_[id]);
  }
  return id;
}

TokenId AddedTokens::id_of(std::string_view content) const {
  const auto found = ids_.find(content);
  return found == ids_.end() ? no_token : found->second;
}

const AddedTokens::Entry* AddedTokens::find(TokenId id) const {
  const auto found = entries_.find(id);
  return found == entries_.end() ? nullptr : &found->second;
}

bool AddedTokens::touches_a_word(std::string_view text, Span span) const {
  const auto is_word_at = [&](size_t at) {
    return !word_character_.find_all(text.substr(at, character_at(text, at).size)).empty();
  };
  return (span.begin > 0 && is_word_at(previous_character(text, span.begin))) ||
         (span.end < text.size() && is_word_at(span.end));
}

std::vector<Segment> AddedTokens::split(std::string_view text, bool normalized) const {
  const TokenTrie& trie = normalized ? normalized_trie_ : raw_trie_;
  std::vector<Segment> segments;
  size_t done = 0;
  size_t stripped_to = 0;  // The search goes on inside stripped whitespace; this saves scanning it again.
  for (size_t at = 0; at < text.size();) {
    auto [id, span] = trie.longest_at(text, at);
    at = std::max(at + 1, span.end);
    if (id == no_token) continue;
    const AddedToken& token = entries_.at(id).token;
    if ((token.special && split_special_) || (token.single_word && touches_a_word(text, span))) continue;
    if (token.lstrip) span.begin = std::max(done, skip_whitespace_backwards(text, span.begin, done));
    if (token.rstrip) span.end = stripped_to = skip_whitespace(text, std::max(span.end, stripped_to));
    if (done < span.begin) segments.push_back({no_token, {done, span.begin}});
    if (span.begin < span.end) segments.push_back({id, span});
    done = span.end;
  }
  if (done < text.size()) segments.push_back({no_token, {done, text.size()}});
  return segments;
}

}  // namespace drover::data::tokenizing
