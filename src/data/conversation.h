// Finds the conversation in a record, in whichever layout it has it, and brings it to the form that templates read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "data/files/record.h"

namespace drover::data {

struct Conversation {
  Json messages = Json::array();
  Json tools;  // Null without any.
  // For each message: its own `weight`, `loss` or `training`, or else whether its role is in `roles_to_train`.
  std::vector<bool> trained;
};

// How a template wants a message with tool calls.
struct CallForm {
  bool is_shown = true;           // Where the template does not know tool calls, ShareGPT's function_call stays text.
  bool has_null_content = false;  // In place of empty text.
  enum class Arguments { objects, as_written, text } arguments = Arguments::objects;
};

struct ConversationOptions {
  bool train_all_roles = false;
  CallForm calls;
  bool reads_masks = false;  // Whether anything looks at `Conversation::trained`.
};

// One message or a list of them, as a list. `field` names them in errors.
Json read_messages(const Json& written, std::string_view field, const Record& record,
                   const config::DatasetConfig& dataset, const ConversationOptions& options);

// The record's `field`, parsed if it is text that spells out messages in JSON, as a table holds them.
Json text_or_written_messages(const Record& record, const std::string& field, const config::DatasetConfig& dataset);

// The record's system text, which may be empty.
std::string read_system(const Record& record, const config::DatasetConfig& dataset);

// The turns of LlamaFactory's and ms-swift's `history`, which is pairs of a question and an answer.
Json read_history(const Record& record);

// Whether the record has one, for a prompt that cannot show it. The caller says so.
bool drops_history(const Record& record);

// The text of a prompt's `field`. An `instruction` is followed by its `input`.
std::string question_of(const Fields& fields, const std::string& field);

// The name of the field that holds the messages, whether or not the record has it.
std::string messages_field(const config::DatasetConfig& dataset, const Fields& fields);

// The fields of a record that has a prompt and its answer in place of a list of messages.
struct PromptFields {
  std::string prompt, answer;
};
std::optional<PromptFields> prompt_fields(const config::DatasetConfig& dataset, const Fields& fields);

// Throws InputError for a name in `roles_to_train` that no message can have.
void check_roles_to_train(const config::DatasetConfig& dataset);

Conversation read_conversation(const Record& record, const config::DatasetConfig& dataset,
                               const ConversationOptions& options);

}  // namespace drover::data
