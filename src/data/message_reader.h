// Brings one message, as OpenAI, ShareGPT, Anthropic, Gemini or ms-swift writes it, to the form that templates read.
#pragma once

#include "data/conversation.h"

namespace drover::data {

// Adds the message, or several where it holds the results of tools. `subject` names it in errors.
void add_message(const Json& written, std::string subject, const Record& record, const config::DatasetConfig& dataset,
                 const ConversationOptions& options, Conversation& conversation);

// The data's names for roles, known and configured.
std::vector<std::string> speaker_names(const config::DatasetConfig& dataset);

}  // namespace drover::data
