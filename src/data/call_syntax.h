// Reads tool calls from a model's text. Their syntax is learnt from the chat template, by rendering known calls.
#pragma once

#include "base/json.h"
#include "data/chat/chat_template.h"

namespace drover::data {

class CallSyntax {
 public:
  // Throws InputError at `place` if the template shows no calls, or writes them in a way that cannot be read back.
  CallSyntax(const ChatTemplate& chat, const Place& place);

  struct Calls {
    Json calls = Json::array();  // In OpenAI's form. A call that is malformed makes the whole text plain.
    std::string rest;            // The text outside them.
  };
  // `tools` are JSON schemas, which give the types of values that the syntax does not mark.
  Calls find_calls(std::string_view text, const Json& tools) const;

 private:
  // The name and the arguments are in one JSON object, or only the arguments are, or each has markup of its own.
  enum class Kind { object, name_then_object, markup };

  struct ValueMarkup {
    std::string after_key, before_next_key, after_last;
  };

  class Reader;

  Kind kind_ = Kind::object;
  std::string opening_;                     // Up to the first call's object or name.
  std::string between_;                     // From the end of a call to the next one's.
  std::string closing_;                     // After the last call.
  std::string before_keys_, without_keys_;  // What follows the name.
  ValueMarkup text_, number_;
  bool escapes_text_ = false;  // With backslashes.
};

// What the template writes between a turn of tool calls and the next turn, for these messages of the role `tool`.
// `text` is a whole conversation, whose tokens may depend on their neighbours. The part starts at `begin`.
struct RenderedResults {
  std::string text;
  size_t begin = 0;
};
RenderedResults render_tool_results(const ChatTemplate& chat, Json messages, const Place& place);

}  // namespace drover::data
