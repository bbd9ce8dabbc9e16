// A message's content as a list: OpenAI's parts, Anthropic's blocks or Gemini's parts.
#pragma once

#include <string>

#include "data/files/record.h"

namespace drover::data {

struct ContentParts {
  std::string text;
  std::string reasoning;
  Json calls = Json::array();    // As OpenAI's `tool_calls`.
  Json results = Json::array();  // As messages of the role `tool`.
};

// `is_trained` is the message's role's, from which no part may differ. Throws InputError for images and other media.
ContentParts read_parts(const Json& parts, bool is_trained, const Record& record, const std::string& subject);

}  // namespace drover::data
