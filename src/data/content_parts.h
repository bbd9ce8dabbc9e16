// A message's content as a list: OpenAI's parts, Anthropic's blocks or Gemini's parts.
#pragma once

#include <string>

#include "data/files/record.h"

namespace drover::data {

struct ContentParts {
  std::string text;
  Json pieces = Json::array();  // That text and the images, in order.
  std::string reasoning;
  Json calls = Json::array();    // As OpenAI's `tool_calls`.
  Json results = Json::array();  // As messages of the role `tool`.
};

// `is_trained` is the message's role's, from which no part may differ. Throws InputError for video and audio.
ContentParts read_parts(const Json& parts, bool is_trained, const Record& record, const std::string& subject);
// Where there is no room for an image.
std::string read_text_parts(const Json& parts, const Record& record, const std::string& subject);

// A message with images keeps its content as a list of these. `source` is as `source_of_part` gives it.
Json text_part(std::string_view text);
Json image_part(Json source);
bool is_image_part(const Json& part);
bool has_image_part(const Json& content);

}  // namespace drover::data
