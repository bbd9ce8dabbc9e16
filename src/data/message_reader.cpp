#include "data/message_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "data/content_parts.h"
#include "data/field_account.h"
#include "data/nested_json.h"
#include "data/tools.h"

namespace drover::data {
namespace {

constexpr std::string_view mapping_remedy = "Add it, or name the data's own field in `message_property_mappings`";

// The data's name for a role, and ours.
constexpr auto known_roles = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"system", "system"},
    {"developer", "developer"},
    {"user", "user"},
    {"human", "user"},
    {"assistant", "assistant"},
    {"gpt", "assistant"},
    {"model", "assistant"},
    {"function_call", "assistant"},
    {"tool_call", "assistant"},
    {"tool", "tool"},
    {"observation", "tool"},
    {"function", "tool"},
    {"tool_response", "tool"},
    {"ipython", "ipython"},
});

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

std::string_view without_leading_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

// The text between the marks, trimmed. `text` becomes what follows them.
std::optional<std::string_view> take_block(std::string_view& text, std::string_view opening, std::string_view closing) {
  const size_t begin = text.find(opening), end = text.find(closing, begin);
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view block =
      without_leading_space(text.substr(begin + opening.size(), end - begin - opening.size()));
  text = without_leading_space(text.substr(end + closing.size()));
  return block.substr(0, block.find_last_not_of(" \t\r\n") + 1);
}

// Only a block that opens the answer is reasoning, so that no text before it is lost.
void split_thinking(const std::string& key, Json& message) {
  const std::string content = message["content"];
  std::string_view rest = without_leading_space(content);
  for (const auto& [opening, closing] : {std::pair{"<think>", "</think>"},
                                         {"<reasoning>", "</reasoning>"},
                                         {"<|begin_of_thought|>", "<|end_of_thought|>"}}) {
    const auto reasoning = rest.starts_with(opening) ? take_block(rest, opening, closing) : std::nullopt;
    if (!reasoning) continue;
    const auto solution = take_block(rest, "<|begin_of_solution|>", "<|end_of_solution|>");
    message["content"] = solution.value_or(rest);
    message[key] = *reasoning;
    return;
  }
}

class MessageReader {
 public:
  MessageReader(const Json& source, std::string subject, const Record& record, const config::DatasetConfig& dataset)
      : source_(source),
        record_(record),
        place_(record.place),
        dataset_(dataset),
        subject_(std::move(subject)),
        fields_(source, place_, subject_),
        role_field_(field_for("role", {"from"})),
        content_field_(field_for("content", {"value", "parts"})) {}

  void add_to(Conversation& conversation, const ConversationOptions& options) const {
    // Gemini's role may be left out of a user's turn.
    const std::string speaker =
        content_field_ == "parts" ? fields_.text_or(role_field_, "user") : fields_.text(role_field_, mapping_remedy);
    const std::string role = role_of(speaker);
    const bool content_is_call = (speaker == "function_call" || speaker == "tool_call") && options.calls.is_shown;
    ContentParts parts;
    Json calls = content_is_call ? calls_in_content(parts.reasoning) : listed_calls();
    const bool only_calls = content_is_call || (!calls.empty() && fields_.find(content_field_) == nullptr);

    Json message = {{"role", role}, {"content", ""}};
    if (!only_calls) message["content"] = content(role, parts);
    for (Json& result : parts.results) add(std::move(result), is_trained("tool", "tool", options), conversation);
    calls.insert(calls.end(), parts.calls.begin(), parts.calls.end());
    if (!parts.results.empty() && message["content"] == "" && calls.empty()) {
      Json unsent = Json::object();
      return copy_other_fields(options, unsent);
    }

    if (!calls.empty()) {
      message["tool_calls"] =
          with_arguments(std::move(calls), options.calls.arguments, place_, "a tool call of " + subject_);
    }
    if (!parts.reasoning.empty()) message[dataset_.template_thinking_key] = parts.reasoning;
    if (const Json* reasoning = fields_.find(dataset_.field_thinking))
      message[dataset_.template_thinking_key] = *reasoning;
    if (dataset_.split_thinking && role == "assistant" && message["content"].is_string())
      split_thinking(dataset_.template_thinking_key, message);
    if (options.calls.has_null_content && message.contains("tool_calls") && message["content"] == "")
      message["content"] = nullptr;
    copy_other_fields(options, message);
    if (speaker == "tool_call" && content_is_call && joins_last_turn(message, conversation)) return;
    add(std::move(message), is_trained(role, speaker, options), conversation);
  }

 private:
  void add(Json message, bool trained, Conversation& conversation) const {
    conversation.messages.push_back(with_plain_numbers(std::move(message), place_));
    conversation.trained.push_back(trained);
  }

  // ms-swift writes each call of an assistant's turn as a message of its own.
  bool joins_last_turn(const Json& message, Conversation& conversation) const {
    if (conversation.messages.empty() || conversation.messages.back()["role"] != "assistant") return false;
    for (const Json& call : message["tool_calls"])
      conversation.messages.back()["tool_calls"].push_back(with_plain_numbers(call, place_));
    return true;
  }

  bool is_trained(std::string_view role, std::string_view speaker, const ConversationOptions& options) const {
    const bool by_role = options.train_all_roles || contains(dataset_.roles_to_train, role) ||
                         contains(dataset_.roles_to_train, speaker);
    // ms-swift's `loss` is true or false. A number there is some other program's metadata.
    const Json* loss = fields_.find("loss");
    const bool is_masked = !fields_.flag("weight").value_or(true) || (loss != nullptr && *loss == false);
    return fields_.flag(dataset_.message_field_training).value_or(by_role && !is_masked);
  }

  // The data's name for `property`: the configured one, or else that of another format if the message uses it.
  std::string field_for(const std::string& property, std::initializer_list<const char*> others = {}) const {
    const auto mapped = dataset_.message_property_mappings.find(property);
    if (mapped != dataset_.message_property_mappings.end() && mapped->second != property) return mapped->second;
    for (const char* other : others) {
      if (fields_.find(property) == nullptr && source_.contains(other)) return other;
    }
    return property;
  }

  std::string role_of(const std::string& speaker) const {
    for (const auto& [role, speakers] : dataset_.roles) {
      if (contains(speakers, speaker)) return role;
    }
    for (const auto& [known, role] : known_roles) {
      if (known == speaker) return std::string(role);
    }
    if (dataset_.roles.contains(speaker)) return speaker;
    throw InputError(place_, fmt::format("{} has the unknown role {}", subject_, describe(speaker)),
                     "Say which of system, user, assistant or tool it is in the dataset's `roles`, as in "
                     "`roles: {assistant: [NAME]}`");
  }

  // For a list, it also fills in `parts`.
  Json content(std::string_view role, ContentParts& parts) const {
    const Json& value = fields_.get(content_field_, mapping_remedy);
    const bool has_parts =
        value.is_array() && std::ranges::all_of(value, [&](const Json& part) {
          return part.is_object() && (content_field_ == "parts" || part.contains("type") || part.contains("text"));
        });
    // A tool may answer with data, which templates print as JSON.
    if ((role == "tool" || role == "ipython") && value.is_structured() && (!has_parts || value.empty())) return value;
    if (!value.is_array()) return fields_.text(content_field_, mapping_remedy);
    parts = read_parts(value, contains(dataset_.roles_to_train, role), record_, subject_);
    return has_image_part(parts.pieces) ? parts.pieces : Json(parts.text);
  }

  // OpenAI's `tool_calls`, or its older `function_call`.
  Json listed_calls() const {
    if (const Json* written = fields_.find(field_for("tool_calls")); !is_blank(written))
      return as_list(unpacked(*written, place_, "`tool_calls` of " + subject_));
    const Json* older = fields_.find("function_call");
    if (is_blank(older)) return Json::array();
    return Json::array(
        {{{"type", "function"}, {"function", unpacked(*older, place_, "`function_call` of " + subject_)}}});
  }

  // ShareGPT and ms-swift write a call, or a list of them, as the message's text. Reasoning may come first.
  Json calls_in_content(std::string& reasoning) const {
    Json calls = Json::array();
    const std::string subject = "the function_call of " + subject_;
    Json written = fields_.get(content_field_, mapping_remedy);
    if (std::string_view text = written.is_string() ? written.get_ref<const std::string&>() : std::string_view();
        text.starts_with("<think>")) {
      reasoning = take_block(text, "<think>", "</think>").value_or("");
      written = std::string(text);
    }
    for (Json& function : as_list(unpacked(written, place_, subject))) {
      Fields(function, place_, subject).get("name", R"(Write it as {"name": "...", "arguments": {...}})");
      calls.push_back({{"type", "function"}, {"function", std::move(function)}});
    }
    return calls;
  }

  // Such as `name`, `tool_call_id` and `reasoning_content`. Templates ask whether a field is there, so a null is left
  // out. Each counts as unread until a template is seen to show it.
  void copy_other_fields(const ConversationOptions& options, Json& message) const {
    const std::string calls_field = field_for("tool_calls");
    for (const auto& [name, value] : source_.get_ref<const Json::object_t&>()) {
      if (value.is_null() || name == role_field_ || name == content_field_ || name == calls_field ||
          name == dataset_.field_thinking)
        continue;
      std::string property = name;
      for (const auto& [ours, theirs] : dataset_.message_property_mappings) {
        if (theirs == name) property = ours;
      }
      const bool is_mask =
          name == "weight" || name == dataset_.message_field_training || (name == "loss" && value.is_boolean());
      if (!(is_mask && options.reads_masks) && name != "function_call")
        note_field(fmt::format("{}{}", in_messages, property), value, record_);
      if (!message.contains(property)) message[property] = value;
    }
  }

  const Json& source_;
  const Record& record_;
  const Place& place_;
  const config::DatasetConfig& dataset_;
  std::string subject_;
  Fields fields_;
  std::string role_field_;
  std::string content_field_;
};

}  // namespace

void add_message(const Json& written, std::string subject, const Record& record, const config::DatasetConfig& dataset,
                 const ConversationOptions& options, Conversation& conversation) {
  MessageReader(written, std::move(subject), record, dataset).add_to(conversation, options);
}

std::vector<std::string> speaker_names(const config::DatasetConfig& dataset) {
  std::vector<std::string> names;
  names.reserve(known_roles.size());
  for (const auto& known : known_roles) names.emplace_back(known.first);
  for (const auto& [role, speakers] : dataset.roles) {
    names.push_back(role);
    names.insert(names.end(), speakers.begin(), speakers.end());
  }
  return names;
}

}  // namespace drover::data
