// Brings OpenAI's and ShareGPT's ways of writing a conversation to the one that chat templates read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/files/record.h"
#include "text/chat_template.h"

namespace drover {

struct Conversation {
  Json messages = Json::array();
  Json tools;  // Null without any.
  // For each message: its own `weight` or `training`, or else whether its role is in `roles_to_train`.
  std::vector<bool> trained;
};

struct ConversationOptions {
  bool train_all_roles = false;
  // Where the template does not know tool calls, ShareGPT's function_call stays an assistant's text.
  bool template_shows_calls = true;
};

// Whether the text of a template, or of its second one for tools, has this word.
bool mentions(const TemplateSource& source, std::string_view word);

// The record's tools as a list, or null.
Json read_tools(const Record& record, const std::string& field);

// One message or a list of them, as a list. `field` names them in errors.
Json read_messages(const Json& written, std::string_view field, const Place& place, const DatasetConfig& dataset,
                   const ConversationOptions& options);

// The name of the field that holds the messages, whether or not the record has it.
std::string messages_field(const DatasetConfig& dataset, const Fields& fields);

// Throws InputError for a name in `roles_to_train` that no message can have.
void check_roles_to_train(const DatasetConfig& dataset);

Conversation read_conversation(const Record& record, const DatasetConfig& dataset, const ConversationOptions& options);

}  // namespace drover
