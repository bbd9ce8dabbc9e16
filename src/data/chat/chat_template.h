// Renders conversations as transformers' apply_chat_template does, and tells which text each message became.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/dates.h"
#include "base/error.h"
#include "base/json_fwd.h"
#include "data/tokenizer/tokenizer.h"

namespace drover::data {

struct TemplateSource {
  std::string text;
  Place place;                               // Where the text starts, for messages.
  std::optional<std::string> tool_use_text;  // Some models have a second template, for conversations with tools.
};

// The template of a tokenizer folder, if it has one.
std::optional<TemplateSource> read_chat_template(const fs::path& folder);
// Writes the files that read_chat_template and transformers read.
void write_chat_template(const TemplateSource& source, const fs::path& folder);

// What one message became.
struct RenderedTurn {
  // What the speaker says, without the role header: content, reasoning, and tool calls with the template's markup
  // around them. Empty, at the place where it would stand, if the message says nothing. An empty block of reasoning
  // counts as header. Where a template has {% generation %} blocks, they decide instead.
  Span body;
  // Where the turn's text ends. Its end-of-turn token, if it has one, lies between body.end and here.
  size_t end = 0;
};

struct RenderedChat {
  std::string text;
  // One for each message; unset where the template left out all that it says.
  std::vector<std::optional<RenderedTurn>> turns;
};

class ChatTemplate {
 public:
  // `variables` is a JSON object that every rendering sees: the named tokens and chat_template_kwargs.
  // Throws InputError for bad syntax, and by name for Jinja that is not implemented.
  // `now` is the moment that every rendering prints.
  ChatTemplate(TemplateSource source, const Json& variables, const std::tm& now = local_time_now());
  ChatTemplate(ChatTemplate&&) noexcept;
  ChatTemplate& operator=(ChatTemplate&&) noexcept;
  ~ChatTemplate();

  const TemplateSource& source() const;
  bool uses_variable(std::string_view name) const;
  // Changes whenever render() could, which for a template that prints the date is every day.
  std::string fingerprint() const;

  // `messages` is an array of objects, and `tools` an array or null. Throws InputError at `place`, the sample's, when
  // the template rejects the conversation. May be called from many threads at once.
  RenderedChat render(const Json& messages, const Json& tools, bool add_generation_prompt, const Place& place) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::data
