// Finds what each message became in a rendering.
//
// Marks tell which bytes are a message's own data, so no message's text is ever searched or searched for. Only the
// template's markup before and after that data is, for the header and the end-of-turn token.
#pragma once

#include <optional>
#include <vector>

#include "text/chat_template.h"
#include "text/jinja/text.h"
#include "text/turn_style.h"

namespace drover {

struct MessageFacts {
  bool from_assistant = false;
  bool calls_tools = false;
  bool has_content = false;
};

// The marks' sources are indexes into `messages`.
std::vector<std::optional<RenderedTurn>> find_turns(const jinja::Text& rendering,
                                                    const std::vector<MessageFacts>& messages, const TurnStyle& style);

}  // namespace drover
