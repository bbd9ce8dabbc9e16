// How a template opens and closes the assistant's turn, learnt from what it makes of a known conversation.
#pragma once

#include <string>
#include <string_view>

#include "data/jinja/text.h"

namespace drover::data {

struct TurnStyle {
  std::string header;  // What the model is given before it speaks. Empty if the user's turn ends with that.
  std::string stop;    // The end-of-turn token, if there is one.
  std::string eos_token;
  bool has_generation_blocks = false;
};

// One template's renderings of the known conversation.
struct StyleSamples {
  std::string question;  // One user message.
  std::string prompted;  // The same, with the generation prompt.
  jinja::Text dialogue;  // User, assistant, user, assistant.
};

// Fills in `header` and `stop`.
void learn_turn_style(const StyleSamples& samples, TurnStyle& style);

}  // namespace drover::data
