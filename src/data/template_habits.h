// What a chat template wants of a tool call, and what it leaves out of a conversation.
#pragma once

#include "data/chat/chat_template.h"
#include "data/conversation.h"

namespace drover::data {

// Found by rendering a known call in each form.
CallForm call_form_of(const ChatTemplate& chat);

// Whether it shows a message's text only if that is in a list of parts, as some processors' templates do.
bool takes_only_parts(const ChatTemplate& chat);

// Whether the rendering lacks the tools, a message, or some of a message's content, reasoning or calls.
bool leaves_out(const ChatTemplate& chat, const Json& messages, const Json& tools, const RenderedChat& rendered,
                const config::DatasetConfig& dataset);

}  // namespace drover::data
