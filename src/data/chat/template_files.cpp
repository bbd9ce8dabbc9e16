// The files in which a tokenizer folder keeps its chat templates.
#include <map>

#include "base/input_limits.h"
#include "base/json.h"
#include "data/chat/chat_template.h"
#include "data/jinja/error.h"

namespace drover::data {
namespace {

constexpr std::string_view default_file = "chat_template.jinja";
constexpr std::string_view named_folder = "additional_chat_templates";

using NamedTemplates = std::map<std::string, TemplateSource>;

NamedTemplates templates_in_files(const fs::path& folder) {
  NamedTemplates templates;
  std::error_code ignored;
  const auto add = [&](const std::string& name, const fs::path& path) {
    if (!fs::exists(path, ignored)) return;
    templates[name] = {
        read_file_within(path, jinja::max_source_bytes >> 20, "a chat template", "Choose another chat template"),
        {path.string(), 1}};
  };
  add("default", folder / default_file);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / named_folder, ignored)) {
    if (entry.path().extension() == ".jinja") add(entry.path().stem().string(), entry.path());
  }
  return templates;
}

NamedTemplates templates_in_config(const fs::path& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return {};
  const Json setting = read_json_object(path).value("chat_template", Json());
  NamedTemplates templates;
  const auto add = [&](const Json& name, const Json& text) {
    if (!name.is_string() || !text.is_string()) {
      throw InputError({path.string()}, "chat_template is neither a string nor a list of named templates",
                       R"(Write it as a string, or as [{"name": "default", "template": "..."}])");
    }
    templates[name.get<std::string>()] = {text.get<std::string>(), {path.string()}};
  };
  if (setting.is_array()) {
    for (const Json& entry : setting) {
      const Json fields = entry.is_object() ? entry : Json::object();
      add(fields.value("name", Json()), fields.value("template", Json()));
    }
  } else if (setting.is_object()) {
    for (const auto& [name, text] : setting.items()) add(name, text);
  } else if (!setting.is_null()) {
    add("default", setting);
  }
  return templates;
}

}  // namespace

std::optional<TemplateSource> read_chat_template(const fs::path& folder) {
  NamedTemplates templates = templates_in_files(folder);
  // The second is where a processor used to save its template.
  for (const char* file : {"tokenizer_config.json", "chat_template.json"}) {
    if (templates.empty()) templates = templates_in_config(folder / file);
  }
  if (templates.empty()) return std::nullopt;
  if (!templates.contains("default")) {
    throw InputError({templates.begin()->second.place.file}, "none of the chat templates is named 'default'",
                     "Save the one to use as chat_template.jinja, or set chat_template_jinja");
  }
  TemplateSource source = templates["default"];
  if (templates.contains("tool_use")) source.tool_use_text = templates["tool_use"].text;
  return source;
}

void write_chat_template(const TemplateSource& source, const fs::path& folder) {
  write_file(folder / default_file, source.text);
  const fs::path tool_use = folder / named_folder / "tool_use.jinja";
  if (source.tool_use_text) return write_file(tool_use, *source.tool_use_text);
  // One left by an earlier model would take over conversations with tools.
  std::error_code error;
  fs::remove(tool_use, error);
  if (error) throw RunError("cannot remove " + tool_use.string() + ": " + error.message());
}

}  // namespace drover::data
