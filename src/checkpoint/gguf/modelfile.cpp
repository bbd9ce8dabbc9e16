#include "checkpoint/gguf/modelfile.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/log.h"

namespace drover::checkpoint::gguf {
namespace {

// The texts that the template writes before, between and after messages of these roles. Empty if it refuses or drops
// one.
std::vector<std::string> markup_around(const data::ChatTemplate& chat, std::initializer_list<const char*> roles) try {
  Json messages = Json::array();
  for (const char* role : roles)
    messages.push_back({{"role", role}, {"content", fmt::format("DROVER{}MESSAGE", messages.size())}});
  std::string rest = chat.render(messages, nullptr, true, {}).text;
  std::vector<std::string> texts;
  for (const Json& message : messages) {
    const std::string content = message.at("content");
    const size_t at = rest.find(content);
    if (at == std::string::npos) return {};
    texts.push_back(rest.substr(0, at));
    rest.erase(0, at + content.size());
  }
  texts.push_back(rest);
  return texts;
} catch (const InputError&) {
  return {};
}

// A JSON string is also one of Go's, in which nothing is taken for an action or for the Modelfile's quotes.
std::string printed(std::string_view text) { return "{{- " + json_line(text) + " }}"; }

// Ollama runs Go's templates, and not Jinja. This one writes a chat of plain messages as the model's own does.
std::optional<std::string> go_template(const data::ChatTemplate& chat, const std::string& start_token) {
  const std::vector<std::string> alone = markup_around(chat, {"user"}),
                                 turns = markup_around(chat, {"user", "assistant", "user"});
  if (alone.empty() || turns.empty()) return std::nullopt;
  std::vector<std::string> with_system = markup_around(chat, {"system", "user"});
  if (with_system.empty()) with_system = {alone[0], "\n\n"};
  const auto opening = [&](std::string_view text) {
    return printed(text.substr(text.starts_with(start_token) ? start_token.size() : 0));
  };
  return "{{- if .System }}" + opening(with_system[0]) + "{{ .System }}" + printed(with_system[1]) + "\n" +
         "{{- else }}" + opening(alone[0]) + "{{ end }}\n" + "{{- $first := true }}\n" + "{{- range .Messages }}\n" +
         "{{- if eq .Role \"user\" }}{{ if not $first }}" + printed(turns[2]) +
         "{{ end }}{{ $first = false }}{{ .Content }}\n" + "{{- else if eq .Role \"assistant\" }}" + printed(turns[1]) +
         "{{ .Content }}{{ end }}\n" + "{{- end }}\n" + printed(alone[1]);
}

}  // namespace

std::string modelfile_text(const ModelSource& source, const std::string& file_name, const std::string& start_token) {
  const data::TextCodec& codec = *source.codec();
  const std::optional<std::string> chat = codec.chat ? go_template(*codec.chat, start_token) : "{{ .Prompt }}";
  if (!chat) log_warning("the chat template has no form for Ollama, so the Modelfile has no TEMPLATE");
  std::string text = fmt::format("FROM ./{}\n", file_name);
  if (chat) text += fmt::format("TEMPLATE \"\"\"{}\"\"\"\n", *chat);
  for (const data::TokenId id : source.stop_tokens()) {
    // A parameter has no escapes. The GGUF file stops at such a token too.
    if (const std::string token = codec.tokenizer.token_of(id);
        !token.empty() && token.find_first_of("\"\r\n") == std::string::npos)
      text += fmt::format("PARAMETER stop \"{}\"\n", token);
  }
  return text;
}

}  // namespace drover::checkpoint::gguf
