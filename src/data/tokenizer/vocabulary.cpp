// Hash indexes over a vocabulary's tokens and merges.
#include "data/tokenizer/vocabulary.h"

#include <bit>

namespace drover::data::tokenizing {

Vocabulary::Vocabulary(size_t max_tokens, size_t most_merges)
    : token_slots_(std::bit_ceil(2 * max_tokens + 1), no_token), merge_slots_(std::bit_ceil(2 * most_merges + 1)) {
  tokens_.reserve(max_tokens);
  merges_.reserve(most_merges);
}

size_t Vocabulary::token_slot(std::string_view token) const {
  const size_t mask = token_slots_.size() - 1;
  size_t slot = std::hash<std::string_view>{}(token)&mask;
  while (token_slots_[slot] != no_token && *tokens_[token_slots_[slot]] != token) slot = (slot + 1) & mask;
  return slot;
}

size_t Vocabulary::merge_slot(TokenId left, TokenId right) const {
  constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;
  const size_t mask = merge_slots_.size() - 1;
  size_t slot = ((left * golden_ratio + right) * golden_ratio >> 32) & mask;
  while (merge_slots_[slot].rank >= 0 && (merge_slots_[slot].left != left || merge_slots_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

bool Vocabulary::add_token(std::string_view token, TokenId id) {
  TokenId& slot = token_slots_[token_slot(token)];
  if (slot != no_token || token_of(id) != nullptr) return false;
  if (id >= id_limit()) tokens_.resize(id + 1);
  tokens_[id] = token;
  slot = id;
  ++token_count_;
  return true;
}

void Vocabulary::add_merge(Merge merge) {
  merge_slots_[merge_slot(merge.left, merge.right)] = {merge.left, merge.right, static_cast<int32_t>(merges_.size())};
  merges_.push_back(merge);
}

const std::string* Vocabulary::token_of(TokenId id) const {
  return id >= 0 && id < id_limit() && tokens_[id] ? &*tokens_[id] : nullptr;
}

}  // namespace drover::data::tokenizing
