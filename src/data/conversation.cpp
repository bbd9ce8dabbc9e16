#include "data/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/words.h"
#include "data/files/json_text.h"

namespace drover {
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
    {"function_call", "assistant"},
    {"tool", "tool"},
    {"observation", "tool"},
    {"function", "tool"},
    {"ipython", "ipython"},
});

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

// Data that went through a table has empty text where a field is absent.
bool is_blank(const Json* value) {
  return value == nullptr || (value->is_string() && value->get_ref<const std::string&>().empty());
}

// Many datasets store nested values as JSON in a string.
Json unpacked(const Json& value, const Place& place, std::string_view subject) {
  return value.is_string() ? parse_json(value.get_ref<const std::string&>(), place, subject) : value;
}

Json as_list(Json value) {
  if (value.is_array()) return value;
  Json list = Json::array();
  list.push_back(std::move(value));
  return list;
}

// Unpacks the `key` of each function in a list of tools or of calls, wrapped in {"function": ...} or not.
Json with_unpacked(std::string_view key, Json list, const Place& place, std::string_view subject) {
  for (Json& item : list) {
    const bool is_wrapped = Fields(item, place, std::string(subject)).find("function") != nullptr;
    Json& function = is_wrapped ? item["function"] : item;
    const Json* value = Fields(function, place, std::string(subject)).find(key);
    if (value == nullptr || !value->is_string()) continue;
    function[key] = is_blank(value) ? Json::object() : unpacked(*value, place, fmt::format("`{}` of {}", key, subject));
  }
  return list;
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
  MessageReader(const Json& source, std::string subject, const Place& place, const DatasetConfig& dataset)
      : source_(source),
        place_(place),
        dataset_(dataset),
        subject_(std::move(subject)),
        fields_(source, place, subject_),
        role_field_(field_for("role", "from")),
        content_field_(field_for("content", "value")) {}

  void add_to(Conversation& conversation, const ConversationOptions& options) const {
    const std::string speaker = fields_.text(role_field_, mapping_remedy);
    const std::string role = role_of(speaker);
    Json calls = Json::array();
    const bool content_is_call = speaker == "function_call" && options.template_shows_calls;
    if (content_is_call) {
      calls = sharegpt_calls();
    } else if (const Json* written = fields_.find(field_for("tool_calls")); !is_blank(written)) {
      calls = as_list(unpacked(*written, place_, "`tool_calls` of " + subject_));
    } else if (const Json* older = fields_.find("function_call"); !is_blank(older)) {
      calls.push_back({{"type", "function"}, {"function", unpacked(*older, place_, "`function_call` of " + subject_)}});
    }

    Json message = Json::object();
    message["role"] = role;
    const bool only_calls = content_is_call || (!calls.empty() && fields_.find(content_field_) == nullptr);
    message["content"] = only_calls ? Json("") : content(role);
    if (!calls.empty()) {
      message["tool_calls"] = with_unpacked("arguments", std::move(calls), place_, "a tool call of " + subject_);
    }
    if (const Json* reasoning = fields_.find(dataset_.field_thinking))
      message[dataset_.template_thinking_key] = *reasoning;
    if (dataset_.split_thinking && role == "assistant") split_thinking(dataset_.template_thinking_key, message);
    copy_other_fields(message);
    conversation.messages.push_back(with_plain_numbers(std::move(message), place_));

    const bool by_role = options.train_all_roles || contains(dataset_.roles_to_train, role) ||
                         contains(dataset_.roles_to_train, speaker);
    conversation.trained.push_back(
        fields_.flag(dataset_.message_field_training).value_or(fields_.flag("weight").value_or(true) && by_role));
  }

 private:
  // The data's name for `property`: the configured one, or else ShareGPT's if the message uses it.
  std::string field_for(const std::string& property, const char* sharegpt = nullptr) const {
    const auto mapped = dataset_.message_property_mappings.find(property);
    if (mapped != dataset_.message_property_mappings.end() && mapped->second != property) return mapped->second;
    const bool is_sharegpt = sharegpt != nullptr && fields_.find(property) == nullptr && source_.contains(sharegpt);
    return is_sharegpt ? sharegpt : property;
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

  Json content(std::string_view role) const {
    const Json& value = fields_.get(content_field_, mapping_remedy);
    const bool has_parts = value.is_array() && std::ranges::all_of(value, [](const Json& part) {
                             return part.is_object() && (part.contains("type") || part.contains("text"));
                           });
    // A tool may answer with data, which templates print as JSON.
    if ((role == "tool" || role == "ipython") && value.is_structured() && (!has_parts || value.empty())) return value;
    if (!value.is_array()) return fields_.text(content_field_, mapping_remedy);
    std::string text;
    for (const Json& part : value) text += part.is_string() ? part.get<std::string>() : text_of_part(part, role);
    return text;
  }

  std::string text_of_part(const Json& item, std::string_view role) const {
    const Fields part(item, place_, "a part of " + subject_);
    if (const std::string type = part.text_or("type", "text"); type != "text") {
      throw part.bad_field("type", fmt::format("is {}, and only text is supported", describe(type)),
                           "Remove the part, or the record");
    }
    for (const char* name : {"train", "weight"}) {
      if (const std::optional<bool> trained = part.flag(name);
          trained && (!*trained || !contains(dataset_.roles_to_train, role))) {
        throw part.bad_field(name,
                             fmt::format("{} part of a message, which is not supported", *trained ? "trains" : "masks"),
                             "Set `training` on the whole message, or use `type: input_output`");
      }
    }
    return part.text("text", R"(Write a part as {"type": "text", "text": "..."})");
  }

  // ShareGPT writes a call, or a list of them, as the message's text.
  Json sharegpt_calls() const {
    Json calls = Json::array();
    const std::string subject = "the function_call of " + subject_;
    for (Json& function : as_list(unpacked(fields_.get(content_field_, mapping_remedy), place_, subject))) {
      Fields(function, place_, subject).get("name", R"(Write it as {"name": "...", "arguments": {...}})");
      calls.push_back({{"type", "function"}, {"function", std::move(function)}});
    }
    return calls;
  }

  // Such as `name`, `tool_call_id` and `reasoning_content`. Templates ask whether a field is there, so a null is left
  // out.
  void copy_other_fields(Json& message) const {
    const std::string calls_field = field_for("tool_calls");
    for (const auto& [name, value] : source_.get_ref<const Json::object_t&>()) {
      if (value.is_null() || name == role_field_ || name == content_field_ || name == calls_field ||
          name == dataset_.field_thinking)
        continue;
      std::string property = name;
      for (const auto& [ours, theirs] : dataset_.message_property_mappings) {
        if (theirs == name) property = ours;
      }
      if (!message.contains(property)) message[property] = value;
    }
  }

  const Json& source_;
  const Place& place_;
  const DatasetConfig& dataset_;
  std::string subject_;
  Fields fields_;
  std::string role_field_;
  std::string content_field_;
};

}  // namespace

bool mentions(const TemplateSource& source, std::string_view word) {
  return source.text.find(word) != std::string::npos ||
         (source.tool_use_text && source.tool_use_text->find(word) != std::string::npos);
}

Json read_tools(const Record& record, const std::string& field) {
  const Json* written = Fields(record).find(field);
  const bool is_older = is_blank(written);  // OpenAI's `functions` are tools without their wrapping.
  if (is_older) written = Fields(record).find("functions");
  if (is_blank(written)) return nullptr;
  Json tools = as_list(unpacked(*written, record.place, fmt::format("`{}`", field)));
  if (tools.empty()) return nullptr;
  for (Json& tool : tools) {
    if (is_older && !tool.contains("function")) tool = {{"type", "function"}, {"function", tool}};
  }
  return with_plain_numbers(with_unpacked("parameters", std::move(tools), record.place, "a tool"), record.place);
}

Json read_messages(const Json& written, std::string_view field, const Place& place, const DatasetConfig& dataset,
                   const ConversationOptions& options) {
  Conversation conversation;
  for (const Json& message : as_list(written)) {
    const std::string subject = fmt::format("message {} of `{}`", conversation.messages.size() + 1, field);
    MessageReader(message, subject, place, dataset).add_to(conversation, options);
  }
  return std::move(conversation.messages);
}

std::string messages_field(const DatasetConfig& dataset, const Fields& fields) {
  const bool is_sharegpt = fields.find("messages") == nullptr && fields.find("conversations") != nullptr;
  return dataset.field_messages.value_or(is_sharegpt ? "conversations" : "messages");
}

void check_roles_to_train(const DatasetConfig& dataset) {
  std::vector<std::string> names;
  names.reserve(known_roles.size());
  for (const auto& known : known_roles) names.emplace_back(known.first);
  for (const auto& [role, speakers] : dataset.roles) {
    names.push_back(role);
    names.insert(names.end(), speakers.begin(), speakers.end());
  }
  for (const std::string& name : dataset.roles_to_train) {
    if (contains(names, name)) continue;
    throw InputError(dataset.place, fmt::format("`roles_to_train` has the unknown role {:?}", name),
                     fmt::format("Write {:?} if that is meant, or add the role to `roles`", nearest_name(name, names)));
  }
}

Conversation read_conversation(const Record& record, const DatasetConfig& dataset, const ConversationOptions& options) {
  const Fields fields(record);
  const std::string field = messages_field(dataset, fields);
  const Json messages = unpacked(fields.get(field, "Add it, or name the conversation's field with `field_messages`"),
                                 record.place, fmt::format("`{}`", field));
  if (!messages.is_array()) {
    throw fields.bad_field(field, fmt::format("is {}, not a list", describe(messages)),
                           R"(Write it as [{"role": "user", "content": "..."}, ...])");
  }
  Conversation conversation{.tools = read_tools(record, dataset.field_tools)};
  for (size_t index = 0; index < messages.size(); ++index) {
    MessageReader(messages[index], fmt::format("message {}", index + 1), record.place, dataset)
        .add_to(conversation, options);
  }
  const bool has_system = !messages.empty() && conversation.messages[0]["role"] == "system";
  if (has_system && dataset.drop_system_message) {
    conversation.messages.erase(0);
    conversation.trained.erase(conversation.trained.begin());
  }
  if (messages.empty() || has_system || dataset.drop_system_message) return conversation;
  if (const std::string system = fields.text_or(dataset.custom.field_system, ""); !system.empty()) {
    conversation.messages.insert(conversation.messages.begin(), Json{{"role", "system"}, {"content", system}});
    conversation.trained.insert(conversation.trained.begin(),
                                options.train_all_roles || contains(dataset.roles_to_train, "system"));
  }
  return conversation;
}

}  // namespace drover
