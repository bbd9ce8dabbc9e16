// What a rollout's prompt looks like to a reward model, and to a reader. `record` is a prompt's Sample::record.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/text_codec.h"

namespace drover::data {

// The ids that a reward model with this codec would have been trained on for this prompt and reply: its chat template
// if the prompt is messages, and otherwise the two texts and one EOS. Throws InputError at `place`.
std::vector<TokenId> encode_for_scoring(const TextCodec& codec, std::string_view record, std::string_view completion,
                                        const Place& place);

// The prompt's text, or its last user message.
std::string prompt_text(std::string_view record);

}  // namespace drover::data
