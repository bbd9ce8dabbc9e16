#include "data/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/suggestions.h"
#include "data/content_parts.h"
#include "data/field_account.h"
#include "data/message_reader.h"
#include "data/nested_json.h"
#include "data/tools.h"

namespace drover::data {
namespace {

Json turn(std::string_view role, std::string_view content) { return {{"role", role}, {"content", content}}; }

// The role is one of ours, whatever the dataset's mappings say of the data's messages.
void add_turn(Json message, const config::DatasetConfig& dataset, const ConversationOptions& options,
              Conversation& conversation) {
  conversation.trained.push_back(options.train_all_roles ||
                                 std::ranges::count(dataset.roles_to_train, message["role"].get<std::string>()) > 0);
  conversation.messages.push_back(std::move(message));
}

void add_messages(const Json& written, std::string_view of_field, const Record& record,
                  const config::DatasetConfig& dataset, const ConversationOptions& options,
                  Conversation& conversation) {
  for (int64_t number = 0; const Json& message : as_list(written)) {
    const std::string subject = fmt::format("message {}{}", ++number, of_field);
    if (!message.contains("human") || message.contains("role")) {
      add_message(message, subject, record, dataset, options, conversation);
      continue;
    }
    // ms-swift's `conversation` has a question and its answer in one item.
    const Fields both(message, record.place, subject);
    add_turn(turn("user", both.text("human", "")), dataset, options, conversation);
    add_turn(turn("assistant", both.text("assistant", "Add the answer")), dataset, options, conversation);
    note_other_fields(message, {"human", "assistant"}, "conversation.", record);
  }
}

// The names that a message may have for its role, or for its content.
std::vector<std::string> names_of(const std::string& property, const config::DatasetConfig& dataset) {
  std::vector<std::string> names = {property, property == "role" ? "from" : "value"};
  if (property == "content") names.insert(names.end(), {"parts", "tool_calls"});
  if (const auto mapped = dataset.message_property_mappings.find(property);
      mapped != dataset.message_property_mappings.end())
    names.push_back(mapped->second);
  return names;
}

bool is_message(const Json& value, const config::DatasetConfig& dataset) {
  const std::vector<std::string> speakers = speaker_names(dataset);
  const auto has = [&](const std::string& name) { return value.contains(name); };
  const auto names_speaker = [&](const std::string& name) {
    return has(name) && value[name].is_string() && std::ranges::count(speakers, value[name].get<std::string>()) > 0;
  };
  return std::ranges::any_of(names_of("role", dataset), names_speaker) &&
         std::ranges::any_of(names_of("content", dataset), has);
}

// As TRL trains it: of a prompt in messages, no turn is trained.
void add_prompt_and_answer(const Record& record, const PromptFields& names, const config::DatasetConfig& dataset,
                           const ConversationOptions& options, Conversation& conversation) {
  const Fields fields(record);
  for (Json& earlier : read_history(record)) add_turn(std::move(earlier), dataset, options, conversation);
  for (const bool is_prompt : {true, false}) {
    const std::string& field = is_prompt ? names.prompt : names.answer;
    fields.get(field, fmt::format("Add it, or name the field with `field_{}`", is_prompt ? "prompt" : "completion"));
    const Json written = text_or_written_messages(record, field, dataset);
    const auto first = static_cast<ptrdiff_t>(conversation.trained.size());
    if (written.is_structured()) {
      add_messages(written, fmt::format(" of `{}`", field), record, dataset, options, conversation);
    } else {
      add_turn(turn(is_prompt ? "user" : "assistant", question_of(fields, field)), dataset, options, conversation);
    }
    if (is_prompt && !options.train_all_roles)
      std::fill(conversation.trained.begin() + first, conversation.trained.end(), false);
  }
}

void add_listed_messages(const Record& record, const config::DatasetConfig& dataset, const ConversationOptions& options,
                         Conversation& conversation) {
  const Fields fields(record);
  const std::string field = messages_field(dataset, fields);
  const Json messages = unpacked(fields.get(field,
                                            "Add it, or name the conversation's field with `field_messages`, or a "
                                            "question's and an answer's with `field_prompt` and `field_completion`"),
                                 record.place, fmt::format("`{}`", field));
  if (!messages.is_array()) {
    throw fields.bad_field(field, fmt::format("is {}, not a list", describe(messages)),
                           R"(Write it as [{"role": "user", "content": "..."}, ...])");
  }
  add_messages(messages, "", record, dataset, options, conversation);
}

}  // namespace

Json read_messages(const Json& written, std::string_view field, const Record& record,
                   const config::DatasetConfig& dataset, const ConversationOptions& options) {
  Conversation conversation;
  add_messages(written, fmt::format(" of `{}`", field), record, dataset, options, conversation);
  return std::move(conversation.messages);
}

// Other JSON is an answer like any other, and stays text.
Json text_or_written_messages(const Record& record, const std::string& field, const config::DatasetConfig& dataset) {
  const Fields fields(record);
  const Json& value = *fields.find(field);
  if (value.is_structured()) return value;
  std::string text = fields.text(field, "");
  const size_t start = text.find_first_not_of(" \t\r\n"), first_key = text.find_first_not_of("[{ \t\r\n");
  if (first_key == std::string::npos || first_key == start) return text;
  const auto opens_with = [&](std::initializer_list<const char*> keys) {
    return text[start] == '[' && std::ranges::any_of(keys, [&](const char* key) {
             return text.compare(first_key, std::strlen(key), key) == 0;
           });
  };
  if (opens_with({"'role':", "'content':", "'from':"})) {
    throw fields.bad_field(field, "holds messages in Python's notation, which is not JSON",
                           "Write the column with json.dumps, or save the table as JSON Lines or Parquet");
  }
  if (!opens_with({R"("role":)"}) && !Json::accept(text)) return text;
  Json parsed = parse_json(text, record.place, fmt::format("`{}`", field));
  const Json& first = parsed.is_array() && !parsed.empty() ? parsed.front() : parsed;
  return is_message(first, dataset) ? parsed : Json(text);
}

std::string read_system(const Record& record, const config::DatasetConfig& dataset) {
  const Fields fields(record);
  for (const std::string& field :
       {dataset.custom.field_system, std::string("systemInstruction"), std::string("system_instruction")}) {
    const Json* value = fields.use(field);
    if (value == nullptr) continue;
    const Json& parts = value->contains("parts") ? value->at("parts") : *value;
    return parts.is_array() ? read_text_parts(parts, record, fmt::format("`{}`", field)) : fields.text(field, "");
  }
  return "";
}

Json read_history(const Record& record) {
  const Fields fields(record);
  Json messages = Json::array();
  const Json* history = fields.find("history");
  if (history == nullptr || !(history->is_array() || scalar_text(*history).value_or("").starts_with('[')))
    return messages;
  for (const Json& pair : unpacked(*fields.use("history"), record.place, "`history`")) {
    const bool is_pair = pair.is_array() && pair.size() == 2 && scalar_text(pair[0]) && scalar_text(pair[1]);
    if (!is_pair) {
      throw fields.bad_field("history", fmt::format("holds {}, which is not a question and its answer", describe(pair)),
                             R"(Write it as [["question", "answer"], ...])");
    }
    messages.push_back(turn("user", *scalar_text(pair[0])));
    messages.push_back(turn("assistant", *scalar_text(pair[1])));
  }
  return messages;
}

bool drops_history(const Record& record) {
  const Json* history = Fields(record).find("history");
  return history != nullptr && history->is_array() && !Fields(record).use("history")->empty();
}

std::string question_of(const Fields& fields, const std::string& field) {
  const std::string input = field == "instruction" ? fields.text_or("input", "") : "";
  return fields.text(field, "") + (input.empty() ? "" : "\n\n" + input);
}

std::string messages_field(const config::DatasetConfig& dataset, const Fields& fields) {
  if (dataset.field_messages) return *dataset.field_messages;
  for (const char* name : {"messages", "conversations"}) {
    if (fields.find(name) != nullptr) return name;
  }
  if (const Json* turns = fields.find("conversation");
      turns != nullptr && turns->is_array() && fields.find("prompt") == nullptr &&
      fields.find("instruction") == nullptr && fields.find("text") == nullptr)
    return "conversation";
  const Json* contents = fields.find("contents");  // Gemini's, though some corpora call their text so.
  const bool is_gemini =
      contents != nullptr && (contents->is_array() || scalar_text(*contents).value_or("").starts_with("[{"));
  return is_gemini ? "contents" : "messages";
}

std::optional<PromptFields> prompt_fields(const config::DatasetConfig& dataset, const Fields& fields) {
  const bool is_named = dataset.field_prompt || dataset.field_completion;
  if (!is_named && (dataset.field_messages || fields.find(messages_field(dataset, fields)) != nullptr))
    return std::nullopt;
  const auto usual =
      std::to_array<PromptFields>({{"prompt", "completion"}, {"instruction", "output"}, {"query", "response"}});
  for (const auto& [prompt, answer] : usual) {
    PromptFields names{dataset.field_prompt.value_or(prompt), dataset.field_completion.value_or(answer)};
    if (fields.find(names.prompt) != nullptr && fields.find(names.answer) != nullptr) return names;
  }
  if (!is_named) return std::nullopt;
  return PromptFields{dataset.field_prompt.value_or("prompt"), dataset.field_completion.value_or("completion")};
}

void check_roles_to_train(const config::DatasetConfig& dataset) {
  const std::vector<std::string> names = speaker_names(dataset);
  for (const std::string& name : dataset.roles_to_train) {
    if (std::ranges::count(names, name) > 0) continue;
    const std::optional<std::string> meant = slip_of(name, names);
    throw InputError(dataset.place, fmt::format("`roles_to_train` has the unknown role {:?}", name),
                     meant ? fmt::format("Write {:?} if that is meant, or add the role to `roles`", *meant)
                           : "Write system, user, assistant or tool, or add the role to `roles`");
  }
}

Conversation read_conversation(const Record& record, const config::DatasetConfig& dataset,
                               const ConversationOptions& options) {
  Conversation conversation{.tools = read_tools(record, dataset.field_tools)};
  if (const std::optional<PromptFields> names = prompt_fields(dataset, Fields(record))) {
    add_prompt_and_answer(record, *names, dataset, options, conversation);
  } else {
    add_listed_messages(record, dataset, options, conversation);
  }
  if (conversation.messages.empty()) return conversation;
  const bool has_system = conversation.messages[0]["role"] == "system";
  if (has_system && dataset.drop_system_message) {
    conversation.messages.erase(0);
    conversation.trained.erase(conversation.trained.begin());
  }
  if (dataset.drop_system_message) Fields(record).use(dataset.custom.field_system);
  if (has_system || dataset.drop_system_message) return conversation;
  if (const std::string system = read_system(record, dataset); !system.empty()) {
    add_turn(turn("system", system), dataset, options, conversation);
    std::rotate(conversation.messages.begin(), conversation.messages.end() - 1, conversation.messages.end());
    std::rotate(conversation.trained.begin(), conversation.trained.end() - 1, conversation.trained.end());
  }
  return conversation;
}

}  // namespace drover::data
