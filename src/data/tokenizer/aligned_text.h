// Text on its way through a tokenizer, with the input character that each of its bytes came from.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizer/pattern.h"
#include "data/tokenizer/unicode.h"

namespace drover::data::tokenizing {

// Edits assign origins as `tokenizers` does, so offsets equal its offsets.
class AlignedText {
 public:
  AlignedText() = default;
  AlignedText(std::string_view input, Span part);

  std::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  // The part of the input behind `span`, which is not empty.
  Span origin(Span span) const { return {origins_[span.begin].begin, origins_[span.end - 1].end}; }

  void reserve(size_t size);
  void append(const AlignedText& other, Span span);
  // Appends `span` of `other` with each byte spelt as its character in a byte-level vocabulary.
  void append_spelt_bytes(const AlignedText& other, Span span);
  AlignedText part(Span span) const;

  void prepend(std::string_view text);  // An empty text stays empty.
  void replace(const Pattern& pattern, std::string_view content);
  void rewrite(const std::vector<Edit>& edits);

 private:
  struct Origin {
    uint32_t begin;
    uint32_t end;
  };

  void append(std::string_view text, Origin origin);
  Origin origin_before(size_t at) const;

  std::string bytes_;
  std::vector<Origin> origins_;
};

}  // namespace drover::data::tokenizing
