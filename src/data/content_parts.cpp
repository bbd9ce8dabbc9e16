#include "data/content_parts.h"

#include <fmt/format.h>

#include "data/field_account.h"
#include "data/image_source.h"

namespace drover::data {
namespace {

constexpr std::string_view call_remedy = "Name the tool that is called";

// Gemini's API takes each name in both spellings.
const Json* find_either(const Fields& fields, std::string_view name, std::string_view other) {
  return fields.find(name) != nullptr ? fields.find(name) : fields.find(other);
}

Json call_of(const Fields& call, std::string_view arguments_field) {
  const Json* arguments = call.find(arguments_field);
  Json result = {{"type", "function"}};
  if (const Json* id = call.find("id")) result["id"] = *id;
  result["function"] = {{"name", call.text("name", call_remedy)},
                        {"arguments", arguments != nullptr ? *arguments : Json::object()}};
  return result;
}

void refuse_own_mask(const Fields& part, bool is_trained) {
  for (const char* name : {"train", "weight"}) {
    if (const std::optional<bool> trained = part.flag(name); trained && (!*trained || !is_trained)) {
      throw part.bad_field(name,
                           fmt::format("{} part of a message, which is not supported", *trained ? "trains" : "masks"),
                           "Set `training` on the whole message, or use `type: input_output`");
    }
  }
}

Json anthropic_result(const Fields& block, const Record& record, const std::string& subject) {
  const Json* content = block.find("content");
  Json result = {{"role", "tool"}};
  result["content"] = content != nullptr && content->is_array() ? read_text_parts(*content, record, subject)
                                                                : block.text_or("content", "");
  if (const Json* id = block.find("tool_use_id")) result["tool_call_id"] = *id;
  if (block.flag("is_error").value_or(false)) {
    result["is_error"] = true;
    note_field(std::string(in_messages) + "is_error", true, record);
  }
  return result;
}

Json gemini_result(const Fields& response) {
  Json result = {{"role", "tool"}, {"content", response.get("response", "Add what the tool answered")}};
  if (const Json* name = response.find("name")) result["name"] = *name;
  if (const Json* id = response.find("id")) result["tool_call_id"] = *id;
  return result;
}

void add_words(std::string_view text, ContentParts& all) {
  all.text += text;
  all.pieces.push_back(text_part(text));
}

void add_part(const Json& item, bool is_trained, const Record& record, const std::string& subject, ContentParts& all) {
  const Place& place = record.place;
  const auto note_all_but = [&](std::initializer_list<std::string_view> used) {
    note_other_fields(item, used, "content.", record);
  };
  const Fields part(item, place, subject);
  refuse_own_mask(part, is_trained);
  constexpr std::string_view text_remedy = R"(Write a part as {"type": "text", "text": "..."})";
  const std::string type = part.text_or("type", "text");
  if (const Json* call = find_either(part, "functionCall", "function_call")) {
    all.calls.push_back(call_of(Fields(*call, place, subject), "args"));
    note_all_but({"type", "functionCall", "function_call"});
  } else if (const Json* response = find_either(part, "functionResponse", "function_response")) {
    all.results.push_back(gemini_result(Fields(*response, place, subject)));
    note_all_but({"type", "functionResponse", "function_response"});
  } else if (std::optional<Json> source = source_of_part(item, record, subject)) {
    all.pieces.push_back(image_part(std::move(*source)));
  } else if (type == "text" || type == "input_text" || type == "output_text") {
    if (part.flag("thought").value_or(false)) {
      all.reasoning += part.text("text", text_remedy);
    } else {
      add_words(part.text("text", text_remedy), all);
    }
    note_all_but({"type", "text", "thought", "train", "weight"});
  } else if (type == "refusal") {
    add_words(part.text("refusal", text_remedy), all);
    note_all_but({"type", "refusal"});
  } else if (type == "thinking") {
    all.reasoning += part.text("thinking", "Add the reasoning's text, or remove the block");
    note_all_but({"type", "thinking"});
  } else if (type == "tool_use") {
    all.calls.push_back(call_of(part, "input"));
    note_all_but({"type", "id", "name", "input"});
  } else if (type == "tool_result") {
    all.results.push_back(anthropic_result(part, record, subject));
    note_all_but({"type", "content", "tool_use_id", "is_error"});
  } else {
    throw part.bad_field("type", fmt::format("is {}, and only text and images are supported", describe(type)),
                         "Remove the part, or the record");
  }
}

}  // namespace

ContentParts read_parts(const Json& parts, bool is_trained, const Record& record, const std::string& subject) {
  ContentParts all;
  for (const Json& item : parts) {
    if (item.is_string()) {
      add_words(item.get_ref<const std::string&>(), all);
    } else {
      add_part(item, is_trained, record, "a part of " + subject, all);
    }
  }
  return all;
}

std::string read_text_parts(const Json& parts, const Record& record, const std::string& subject) {
  const ContentParts all = read_parts(parts, false, record, subject);
  if (has_image_part(all.pieces))
    throw InputError(record.place, subject + " has an image where only text can stand", "Move it to a user's message");
  return all.text;
}

Json text_part(std::string_view text) { return {{"type", "text"}, {"text", text}}; }

Json image_part(Json source) { return {{"type", "image"}, {"source", std::move(source)}}; }

// A tool's data may be any list.
bool is_image_part(const Json& part) {
  return part.size() == 2 && part.contains("source") && part.value("type", Json()) == "image";
}

bool has_image_part(const Json& content) { return content.is_array() && std::ranges::any_of(content, is_image_part); }

}  // namespace drover::data
