// Edits of a text that keep track of where its bytes came from.
#include "data/tokenizer/aligned_text.h"

#include "data/tokenizer/limits.h"

namespace drover::data::tokenizing {

AlignedText::AlignedText(std::string_view input, Span part) : bytes_(slice(input, part)) {
  origins_.reserve(size());
  for (size_t at = part.begin; at < part.end;) {
    const size_t end = at + character_at(input, at).size;
    const Origin origin{static_cast<uint32_t>(at), static_cast<uint32_t>(end)};
    for (; at < end; ++at) origins_.push_back(origin);
  }
}

void AlignedText::reserve(size_t size) {
  bytes_.reserve(size);
  origins_.reserve(size);
}

void AlignedText::append(const AlignedText& other, Span span) {
  bytes_ += slice(other.bytes_, span);
  origins_.insert(origins_.end(), other.origins_.begin() + span.begin, other.origins_.begin() + span.end);
}

void AlignedText::append(std::string_view text, Origin origin) {
  for (const char byte : text) {
    bytes_.push_back(byte);
    origins_.push_back(origin);
  }
}

void AlignedText::append_spelt_bytes(const AlignedText& other, Span span) {
  for (size_t at = span.begin; at < span.end; ++at) {
    const char32_t code = character_for_byte(other.bytes_[at]);
    if (code < 0x80) {
      append({&other.bytes_[at], 1}, other.origins_[at]);
    } else {
      const char pair[] = {static_cast<char>(0xC0 | code >> 6), static_cast<char>(0x80 | (code & 0x3F))};
      append({pair, 2}, other.origins_[at]);
    }
  }
}

AlignedText AlignedText::part(Span span) const {
  AlignedText result;
  result.append(*this, span);
  return result;
}

void AlignedText::prepend(std::string_view text) {
  if (bytes_.empty()) return;
  bytes_.insert(0, text);
  origins_.insert(origins_.begin(), text.size(), Origin(origins_.front()));
}

AlignedText::Origin AlignedText::origin_before(size_t at) const {
  return at > 0 ? origins_[at - 1] : Origin{origins_.front().begin, origins_.front().begin};
}

void AlignedText::replace(const Pattern& pattern, std::string_view content) {
  const std::vector<Span> matches = pattern.find_all(bytes_);
  if (matches.empty()) return;
  size_t new_size = size();
  for (const Span match : matches) new_size += content.size() - (match.end - match.begin);
  check_growth(size(), new_size);
  AlignedText result;
  result.reserve(new_size);
  size_t done = 0;
  for (const Span match : matches) {
    result.append(*this, {done, match.begin});
    result.append(content, origin_before(match.end));
    done = match.end;
  }
  result.append(*this, {done, size()});
  *this = std::move(result);
}

void AlignedText::rewrite(const std::vector<Edit>& edits) {
  AlignedText result;
  result.reserve(size());
  size_t at = 0;
  for (const Edit edit : edits) {
    result.append(to_utf8(edit.code), edit.growth > 0 || at == size() ? origin_before(at) : origins_[at]);
    for (int used = edit.growth; used <= 0 && at < size(); ++used) at += character_at(bytes_, at).size;
  }
  *this = std::move(result);
}

}  // namespace drover::data::tokenizing
