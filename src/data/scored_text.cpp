#include "data/scored_text.h"

#include "data/content_parts.h"
#include "data/prompt_replies.h"

namespace drover::data {
namespace {

// With only the text of messages that have images.
Json with_plain_content(Json prompt) {
  if (prompt.is_string()) return prompt;
  for (Json& message : prompt) {
    if (!has_image_part(message["content"])) continue;
    std::string text;
    for (const Json& part : message["content"]) text += part.value("text", "");
    message["content"] = text;
  }
  return prompt;
}

}  // namespace

std::vector<TokenId> encode_for_scoring(const TextCodec& codec, std::string_view record, std::string_view completion,
                                        const Place& place) {
  const Json stored = Json::parse(record);
  PromptReplies exchange{.prompt = with_plain_content(stored.at("prompt")), .tools = stored.value("tools", Json())};
  const Json reply = exchange.is_chat() ? one_turn("assistant", completion) : Json(completion);
  return PromptRepliesEncoder{codec, config::DatasetConfig()}.with_reply(exchange, reply, place).ids;
}

std::string prompt_text(std::string_view record) {
  const Json prompt = with_plain_content(Json::parse(record).at("prompt"));
  if (prompt.is_string()) return prompt;
  std::string text;
  for (const Json& message : prompt) {
    if (message.at("role") == "user") text = message.at("content");
  }
  return text;
}

}  // namespace drover::data
