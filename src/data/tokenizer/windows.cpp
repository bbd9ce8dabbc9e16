#include "data/tokenizer/windows.h"

#include <algorithm>

namespace drover::data::tokenizing {
namespace {

constexpr size_t longest_whole_text = size_t{4} << 20;
constexpr size_t window_bytes = size_t{1} << 20;
constexpr size_t overlap_bytes = size_t{16} << 10;
constexpr size_t edge_bytes = size_t{4} << 10;  // Of the overlap, where a cut may change the tokens.

size_t start_of_character(std::string_view text, size_t at) {
  if (at >= text.size()) return text.size();
  while (at > 0 && (text[at] & 0xC0) == 0x80) --at;
  return at;
}

// The tokens from the first that begins at `span.begin` or later, up to the first that begins at `span.end` or later.
Encoding tokens_in(const Encoding& encoding, Span span) {
  const auto index_at = [&](size_t byte) {
    return std::ranges::find_if(encoding.offsets, [&](Span token) { return token.begin >= byte; }) -
           encoding.offsets.begin();
  };
  const auto first = index_at(span.begin), end = index_at(span.end);
  return {{encoding.ids.begin() + first, encoding.ids.begin() + end},
          {encoding.offsets.begin() + first, encoding.offsets.begin() + end}};
}

// How a run of digits or spaces is split may depend on where it starts or ends, however far away that is.
bool agree_on(const Encoding& left, const Encoding& right, std::string_view text, Span span) {
  const std::string_view shared = text.substr(span.begin, span.end - span.begin);
  if (shared.find_first_not_of("0123456789 \t\r\n") == std::string_view::npos) return false;
  const Encoding ours = tokens_in(left, span), theirs = tokens_in(right, span);
  return !ours.ids.empty() && ours.ids == theirs.ids && ours.offsets == theirs.offsets;
}

struct Window {
  Span span;
  Encoding encoding;
};

}  // namespace

void encode_in_windows(std::string_view text, const std::function<Encoding(std::string_view)>& encode,
                       const std::function<void(const Encoding&)>& keep) {
  if (text.size() <= longest_whole_text) return keep(encode(text));
  const auto window_at = [&](size_t begin, size_t bytes) {
    const size_t end = start_of_character(text, begin + bytes);
    Window window{{begin, end}, encode(text.substr(begin, end - begin))};
    for (Span& token : window.encoding.offsets) token = {token.begin + begin, token.end + begin};
    return window;
  };
  Window window = window_at(0, window_bytes);
  size_t done = 0;
  while (window.span.end < text.size()) {
    Window next = window_at(start_of_character(text, window.span.end - overlap_bytes), window_bytes);
    const Span seam{next.span.begin + edge_bytes, window.span.end - edge_bytes};
    if (agree_on(window.encoding, next.encoding, text, seam)) {
      keep(tokens_in(window.encoding, {done, seam.begin}));
      done = seam.begin;
      window = std::move(next);
    } else {
      next = {};
      window.encoding = {};
      window = window_at(window.span.begin, 2 * (window.span.end - window.span.begin));
    }
  }
  keep(tokens_in(window.encoding, {done, std::string_view::npos}));
}

}  // namespace drover::data::tokenizing
