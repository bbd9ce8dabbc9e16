// Finds what each message became in a rendering.
//
// Marks tell which bytes are a message's own data, so no message's text is ever searched or searched for. Only the
// template's markup before and after that data is, for the header and the end-of-turn token.
#pragma once

#include <optional>
#include <vector>

#include "data/chat/chat_template.h"
#include "data/chat/turn_style.h"
#include "data/jinja/text.h"

namespace drover::data {

struct MessageFacts {
  bool from_assistant = false;
  bool calls_tools = false;
  bool has_content = false;
};

// The marks' sources are indexes into `messages`.
std::vector<std::optional<RenderedTurn>> find_turns(const jinja::Text& rendering,
                                                    const std::vector<MessageFacts>& messages, const TurnStyle& style);

}  // namespace drover::data
