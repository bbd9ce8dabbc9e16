// Moves a prompt that the replies repeat out of them, as TRL's extract_prompt does.
#pragma once

#include "data/prompt_replies.h"

namespace drover::data {

// For lists of messages, none of them an empty reply. Replies that only go on from the prompt are left as they are.
void take_prompt_from_conversations(PromptReplies& exchange);

// For two texts: the prompt becomes what they start with.
void take_prompt_from_texts(PromptReplies& exchange);

}  // namespace drover::data
