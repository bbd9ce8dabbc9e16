// The parts of an input: a chat template, and a conversation in JSON to render beside the usual one.
#include "base/json.h"
#include "base/utf8.h"
#include "data/chat/chat_template.h"
#include "fuzzing.h"

namespace drover::fuzzing {
namespace {

const Json& fixed() {
  static const Json values = Json::parse(R"({
    "variables": {"bos_token": "<s>", "eos_token": "</s>", "s": " Straße ΟΔΟΣ🐑\t'<b>\n", "xs": [3, 1.5, -2, 3],
                  "d": {"a": 1, "n": null, "big": 18446744073709551615, "low": -9223372036854775808}},
    "tools": [{"type": "function", "function": {"name": "count", "parameters": {"required": ["é<"]}}}],
    "messages": [
      {"role": "system", "content": ""},
      {"role": "user", "content": " How many é? "},
      {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "count", "arguments": {"a": 1}}}]},
      {"role": "tool", "content": [{"type": "text", "text": "12"}]},
      {"role": "assistant", "content": "<think>\nHm.</think>\nTwelve.", "reasoning_content": "Count."}]
  })");
  return values;
}

void render(const data::ChatTemplate& chat, const Json& messages, const Json& tools, bool add_generation_prompt) {
  const data::RenderedChat rendered = chat.render(messages, tools, add_generation_prompt, {"data.jsonl", 1});
  require(is_utf8(rendered.text), "a rendering is UTF-8");
  require(rendered.turns.size() == messages.size(), "each message has a turn");
  for (const std::optional<data::RenderedTurn>& turn : rendered.turns) {
    if (!turn) continue;
    require(turn->body.begin <= turn->body.end, "a body does not end before it begins");
    require(turn->body.end <= turn->end, "a body lies within its turn");
    require(turn->end <= rendered.text.size(), "a turn lies within the text");
  }
}

}  // namespace

void try_input(std::string_view input) {
  const auto parts = parts_of<2>(input);
  const data::ChatTemplate chat({std::string(parts[0]), {"chat.jinja", 1}}, fixed()["variables"],
                                *parse_date("2025-03-01 12:30:00"));
  require(!chat.fingerprint().empty(), "a template has a fingerprint");
  is_accepted([&] { render(chat, fixed()["messages"], fixed()["tools"], false); });
  if (!parts[1].empty()) render(chat, Json::parse(parts[1], nullptr, /*allow_exceptions=*/false), Json(), true);
}

}  // namespace drover::fuzzing
