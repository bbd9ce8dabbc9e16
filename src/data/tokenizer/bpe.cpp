// Byte-pair encoding in n log n, with unknown characters handled as `tokenizers` handles them.
#include "data/tokenizer/bpe.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace drover::data::tokenizing {

Bpe::Bpe(const Setting& model, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary),
      fuse_unknown_(model["fuse_unk"].flag_or(false)),
      ignore_merges_(model["ignore_merges"].flag_or(false)),
      merges_whole_(vocabulary.id_limit()) {
  if (model["dropout"].number_or(0) != 0) model["dropout"].reject_as_unsupported("no dropout");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].text_or("").empty()) model[affix].reject_as_unsupported("byte-level or SentencePiece-style BPE");
  }
  if (!model["unk_token"].is_null()) unknown_token_ = model["unk_token"].text();
  constexpr char32_t first_three_byte_character = 0x800;
  for (char32_t code = 0; code < first_three_byte_character; ++code) {
    low_character_ids_.push_back(vocabulary.id_of(to_utf8(code)));
  }
  const bool byte_fallback = model["byte_fallback"].flag_or(false);
  for (size_t byte = 0; byte < fallback_ids_.size(); ++byte) {
    fallback_ids_[byte] = byte_fallback ? vocabulary.id_of(fmt::format("<0x{:02X}>", byte)) : no_token;
  }
}

TokenId Bpe::unknown_id() const {
  const TokenId id = vocabulary_.id_of(*unknown_token_);
  if (id != no_token) return id;
  throw InputError(
      {}, fmt::format("a text needs the unk_token \"{}\", which the tokenizer's vocabulary lacks", *unknown_token_),
      "Set model.unk_token in tokenizer.json to a token of model.vocab");
}

// One symbol for each character. One that the vocabulary lacks becomes its bytes, the unknown token, or nothing.
void Bpe::spell(std::string_view word, std::vector<Symbol>& symbols) const {
  symbols.clear();
  const auto add = [&](TokenId id, size_t size) {
    const auto index = static_cast<int32_t>(symbols.size());
    symbols.push_back({id, static_cast<uint32_t>(size), index - 1, index + 1});
  };
  size_t unknown_size = 0;
  const auto end_unknown = [&] {
    if (unknown_size > 0) add(unknown_id(), std::exchange(unknown_size, 0));
  };
  for (size_t at = 0; at < word.size();) {
    const auto [code, size] = character_at(word, at);
    const std::string_view character = word.substr(at, size);
    at += size;
    const TokenId id = code < low_character_ids_.size() ? low_character_ids_[code] : vocabulary_.id_of(character);
    if (id != no_token) {
      end_unknown();
      add(id, size);
    } else if (std::ranges::all_of(character, [&](unsigned char byte) { return fallback_ids_[byte] != no_token; })) {
      // These overtake a pending unknown token, as they do in `tokenizers`.
      for (const unsigned char byte : character) add(fallback_ids_[byte], 1);
    } else if (unknown_token_) {
      if (!fuse_unknown_) end_unknown();
      unknown_size += size;
    }
  }
  end_unknown();
}

// Joins neighbours, lowest rank first and then leftmost. `queue` is a heap of rank and position.
void Bpe::merge(std::vector<Symbol>& symbols, std::vector<uint64_t>& queue) const {
  const auto count = static_cast<int32_t>(symbols.size());
  const auto offer = [&](int32_t left) {
    if (left < 0 || symbols[left].next == count) return;
    const int32_t rank = vocabulary_.rank_of(symbols[left].id, symbols[symbols[left].next].id);
    if (rank < 0) return;
    queue.push_back(static_cast<uint64_t>(rank) << 32 | left);
    std::ranges::push_heap(queue, std::greater{});
  };
  for (int32_t left = 0; left < count; ++left) offer(left);
  while (!queue.empty()) {
    std::ranges::pop_heap(queue, std::greater{});
    const Merge& merge = vocabulary_.merges()[queue.back() >> 32];
    const auto position = static_cast<int32_t>(queue.back());
    queue.pop_back();
    Symbol& left = symbols[position];
    const bool is_stale = left.id != merge.left || left.next == count || symbols[left.next].id != merge.right;
    if (is_stale) continue;
    Symbol& right = symbols[left.next];
    left = {merge.result, left.size + right.size, left.previous, right.next};
    right.id = no_token;
    if (left.next < count) symbols[left.next].previous = position;
    offer(left.previous);
    offer(position);
  }
}

void Bpe::append_tokens(const Words& words, Encoding& encoding) const {
  const auto emit = [&](TokenId id, Span span) {
    encoding.ids.push_back(id);
    encoding.offsets.push_back(words.text.origin(span));
  };
  std::vector<Symbol> symbols;
  std::vector<uint64_t> queue;
  for (const Span span : words.spans) {
    const std::string_view word = slice(words.text.bytes(), span);
    const TokenId whole = vocabulary_.id_of(word);
    if (whole != no_token && (ignore_merges_ || merges_whole_[whole].load(std::memory_order_relaxed))) {
      emit(whole, span);
      continue;
    }
    spell(word, symbols);
    merge(symbols, queue);
    if (!symbols.empty() && symbols.front().id == whole && symbols.front().size == word.size()) {
      merges_whole_[whole].store(true, std::memory_order_relaxed);
    }
    size_t at = span.begin;
    for (const Symbol& symbol : symbols) {
      if (symbol.id == no_token) continue;
      emit(symbol.id, {at, at + symbol.size});
      at += symbol.size;
    }
  }
}

}  // namespace drover::data::tokenizing
