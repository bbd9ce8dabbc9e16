// Where each message lies in a rendering, as far as the marks that the Jinja engine left can tell.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "data/jinja/text.h"
#include "data/tokenizer/tokenizer.h"

namespace drover::data {

struct MessageExtent {
  // From the first to the last byte that came from the message, short of where another message interrupts.
  std::optional<Span> data;
  // The text around `data` that no other message has a claim to.
  Span room;
  // Whether `room` lies within one pass of a loop over messages, and so holds nothing but this turn.
  bool from_loop = false;
};

// One for each message; unset where it left no trace.
std::vector<std::optional<MessageExtent>> locate_messages(const jinja::Text& rendering, size_t count);

}  // namespace drover::data
