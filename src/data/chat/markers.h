// Spots a template's markup, such as <|im_end|>, </think> or [INST], by its shape alone.
#pragma once

#include <string_view>
#include <vector>

#include "data/tokenizer/tokenizer.h"

namespace drover::data {

inline std::string_view text_at(std::string_view text, Span span) {
  return text.substr(span.begin, span.end - span.begin);
}

// The markers that lie wholly in `within`, in order.
std::vector<Span> find_markers(std::string_view text, Span within);

bool is_reasoning_marker(std::string_view marker);
bool is_closing_marker(std::string_view marker);

}  // namespace drover::data
