// Where attention is not causal: in a vision tower, and among an image's tokens in some language models.
#pragma once

#include <algorithm>
#include <span>

#include "base/range.h"

namespace drover::kernels {

// The default is causal attention. All ranges are of rows of the queries.
struct Lookahead {
  bool is_everywhere = false;      // A query sees all of its document.
  std::span<const Range> spans;    // In order. A query in one of these sees up to its end,
  bool outreaches_window = false;  // and with this also back to its start, whatever the window.

  bool is_causal() const { return !is_everywhere && spans.empty(); }

  // The tokens that `query` sees both ways. It is empty and at the start of `document` if there are none.
  Range span_of(int64_t query, const Range& document) const {
    if (is_everywhere) return document;
    const auto span = std::ranges::upper_bound(spans, query, {}, &Range::end);
    return span != spans.end() && span->contains(query) ? *span : Range{document.first, 0};
  }

  // Where the queries from `query` on cease to have its span.
  int64_t run_end(int64_t query, const Range& document) const {
    const auto span = std::ranges::upper_bound(spans, query, {}, &Range::end);
    if (span == spans.end()) return document.end();
    return std::min(span->contains(query) ? span->end() : span->first, document.end());
  }

  // Neither end falls from one query to the next. A `window` of 0 is none.
  Range keys_of(int64_t query, const Range& document, int64_t window) const {
    const Range span = span_of(query, document);
    int64_t first = window > 0 ? std::max(document.first, query + 1 - window) : document.first;
    if (outreaches_window && span.count > 0) first = std::min(first, span.first);
    return {first, std::max(query + 1, span.end()) - first};
  }
};

}  // namespace drover::kernels
