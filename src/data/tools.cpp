#include "data/tools.h"

#include <fmt/format.h>

#include "data/nested_json.h"

namespace drover::data {
namespace {

// The function of a tool or of a call, wrapped in {"function": ...} or not.
Json& function_of(Json& item, const Place& place, std::string_view subject) {
  return Fields(item, place, std::string(subject)).find("function") != nullptr ? item["function"] : item;
}

void unpack(std::string_view key, Json& function, const Place& place, std::string_view subject) {
  const Json* value = Fields(function, place, std::string(subject)).find(key);
  if (value == nullptr || !value->is_string()) return;
  function[key] = is_blank(value) ? Json::object() : unpacked(*value, place, fmt::format("`{}` of {}", key, subject));
}

// With the spaces of Python's json.dumps, which models are trained to write.
std::string spaced_json(const Json& value) {
  if (!value.is_structured()) return json_line(value);
  std::string text;
  for (const auto& [key, item] : value.items())
    text += (text.empty() ? "" : ", ") + (value.is_object() ? json_line(key) + ": " : "") + spaced_json(item);
  return value.is_object() ? "{" + text + "}" : "[" + text + "]";
}

Json wrapped(Json function) { return {{"type", "function"}, {"function", std::move(function)}}; }

// Gemini lists several functions in one tool, and Anthropic calls the parameters `input_schema`.
void add_tool(Json tool, bool is_bare_function, Json& tools) {
  for (const char* name : {"functionDeclarations", "function_declarations"}) {
    if (!tool.contains(name)) continue;
    for (Json& function : as_list(std::move(tool[name]))) tools.push_back(wrapped(std::move(function)));
    return;
  }
  if (tool.contains("input_schema")) {
    Json schema = std::move(tool["input_schema"]);
    tool.erase("input_schema");
    tool["parameters"] = std::move(schema);
    is_bare_function = true;
  }
  tools.push_back(is_bare_function && !tool.contains("function") ? wrapped(std::move(tool)) : std::move(tool));
}

}  // namespace

Json read_tools(const Record& record, const std::string& field) {
  const Json* written = Fields(record).use(field);
  const bool is_older = is_blank(written);  // OpenAI's `functions` are tools without their wrapping.
  if (is_older) written = Fields(record).use("functions");
  if (is_blank(written)) return nullptr;
  Json tools = Json::array();
  for (Json& tool : as_list(unpacked(*written, record.place, fmt::format("`{}`", field))))
    add_tool(std::move(tool), is_older, tools);
  if (tools.empty()) return nullptr;
  for (Json& tool : tools) unpack("parameters", function_of(tool, record.place, "a tool"), record.place, "a tool");
  return with_plain_numbers(std::move(tools), record.place);
}

Json with_arguments(Json calls, CallForm::Arguments form, const Place& place, std::string_view subject) {
  for (Json& call : calls) {
    Json& function = function_of(call, place, subject);
    const Json* written = Fields(function, place, std::string(subject)).find("arguments");
    if (form != CallForm::Arguments::objects && !is_blank(written) && written->is_string()) continue;
    unpack("arguments", function, place, subject);
    if (form == CallForm::Arguments::text && written != nullptr)
      function["arguments"] = spaced_json(with_plain_numbers(function["arguments"], place));
  }
  return calls;
}

}  // namespace drover::data
