#include "data/template_habits.h"

#include <algorithm>
#include <array>
#include <utility>

#include "data/content_parts.h"
#include "data/tools.h"

namespace drover::data {
namespace {

constexpr size_t npos = std::string_view::npos;

// The rendering of a known call in that form, if it shows the call.
std::optional<std::string> shown_call(const ChatTemplate& chat, const CallForm& form) {
  const Json function = {{"name", "known_tool"}, {"arguments", {{"known_key", "known_value"}}}};
  const Json calls = Json::array({{{"type", "function"}, {"id", "known1234"}, {"function", function}}});
  const Json messages = Json::array({{{"role", "user"}, {"content", "One?"}},
                                     {{"role", "assistant"},
                                      {"content", form.has_null_content ? Json() : Json("")},
                                      {"tool_calls", with_arguments(calls, form.arguments, {}, "a call")}}});
  try {
    std::string text = chat.render(messages, nullptr, false, {}).text;
    if (text.find("known_tool") == npos || text.find("known_value") == npos) return std::nullopt;
    return text;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::string_view text_of(const Json& message, const std::string& key) {
  const auto found = message.find(key);
  return found != message.end() && found->is_string() ? found->get_ref<const std::string&>() : std::string_view();
}

// Templates trim, escape and mark up what a message says, but leave its words. The marks of reasoning may change too.
bool has_words_of(std::string_view said, std::string_view text) {
  if (text.find(said) != npos) return true;
  const auto is_letter = [](unsigned char byte) { return byte >= 0x80 || std::isalnum(byte) != 0; };
  size_t at = 0;
  for (auto begin = said.begin(); (begin = std::find_if(begin, said.end(), is_letter)) != said.end();) {
    const auto end = std::find_if_not(begin, said.end(), is_letter);
    const std::string_view word(std::exchange(begin, end), end);
    if (word == "think") continue;
    at = text.find(word, at);
    if (at == npos) return false;
    at += word.size();
  }
  return true;
}

std::string_view text_of(const RenderedTurn& turn, std::string_view text) {
  return text.substr(turn.body.begin, std::max(turn.end, turn.body.end) - turn.body.begin);
}

// Many templates show only the last answer's, and each reads one of these names.
bool loses_reasoning(const Json& message, std::string_view text, const config::DatasetConfig& dataset) {
  const std::array keys = {dataset.template_thinking_key.c_str(), "reasoning_content", "reasoning", "thinking"};
  return std::ranges::any_of(keys, [&](const char* key) {
    const std::string_view reasoning = text_of(message, key);
    const size_t first = reasoning.find_first_not_of(" \t\r\n");
    return first != npos &&
           text.find(reasoning.substr(first, reasoning.find_last_not_of(" \t\r\n") + 1 - first)) == npos;
  });
}

// Whether the text of a template, or of its second one for tools, has this word.
bool mentions(const TemplateSource& source, std::string_view word) {
  return source.text.find(word) != npos || (source.tool_use_text && source.tool_use_text->find(word) != npos);
}

bool loses_call(const Json& message, const RenderedTurn& turn, std::string_view text) {
  const auto calls = message.find("tool_calls");
  return calls != message.end() && std::ranges::any_of(*calls, [&](const Json& call) {
           const std::string_view name = text_of(call.contains("function") ? call["function"] : call, "name");
           return text_of(turn, text).find(name) == npos;
         });
}

// Whether those are shown is checked by their tokens.
bool has_only_images(const Json& content) {
  return content.is_array() && !content.empty() &&
         std::ranges::all_of(content, [](const Json& part) { return part == Json{{"type", "image"}}; });
}

}  // namespace

CallForm call_form_of(const ChatTemplate& chat) {
  if (!mentions(chat.source(), "tool_calls")) return {.is_shown = false};
  using enum CallForm::Arguments;
  for (const CallForm::Arguments arguments : {objects, text}) {
    for (const bool has_null_content : {false, true}) {
      const std::optional<std::string> shown = shown_call(chat, {true, has_null_content, arguments});
      // A template that just prints the arguments would turn a record's JSON into Python's notation.
      if (shown) return {true, has_null_content, shown->find("{'known_key'") != npos ? as_written : arguments};
    }
  }
  return {};
}

bool takes_only_parts(const ChatTemplate& chat) {
  constexpr std::string_view words = "known_words";
  const auto shows = [&](const Json& content) {
    try {
      return chat.render(Json::array({{{"role", "user"}, {"content", content}}}), nullptr, false, {})
                 .text.find(words) != npos;
    } catch (const InputError&) {
      return false;
    }
  };
  return !shows(words) && shows(Json::array({text_part(words)}));
}

bool leaves_out(const ChatTemplate& chat, const Json& messages, const Json& tools, const RenderedChat& rendered,
                const config::DatasetConfig& dataset) {
  if (!tools.is_null() && !mentions(chat.source(), "tools")) return true;
  for (size_t index = 0; index < messages.size(); ++index) {
    const Json& message = messages[index];
    const std::optional<RenderedTurn>& turn = rendered.turns[index];
    if (loses_reasoning(message, rendered.text, dataset)) return true;
    if (!turn) {
      if ((message["content"] != "" && !has_only_images(message["content"])) || message.contains("tool_calls"))
        return true;
      continue;
    }
    // A turn outside the template's generation blocks has no body, and may be anywhere.
    const RenderedTurn where = turn->body.begin < turn->body.end ? *turn : RenderedTurn{{0, 0}, rendered.text.size()};
    if (loses_call(message, where, rendered.text) ||
        !has_words_of(text_of(message, "content"), text_of(where, rendered.text)))
      return true;
  }
  return false;
}

}  // namespace drover::data
