#include "data/scored_text.h"

#include "data/prompt_replies.h"

namespace drover::data {

std::vector<TokenId> encode_for_scoring(const TextCodec& codec, std::string_view record, std::string_view completion,
                                        const Place& place) {
  const Json stored = Json::parse(record);
  PromptReplies exchange{.prompt = stored.at("prompt"), .tools = stored.value("tools", Json())};
  const Json reply = exchange.is_chat() ? one_turn("assistant", completion) : Json(completion);
  return PromptRepliesEncoder{codec, config::DatasetConfig()}.with_reply(exchange, reply, place);
}

std::string prompt_text(std::string_view record) {
  const Json prompt = Json::parse(record).at("prompt");
  if (prompt.is_string()) return prompt;
  std::string text;
  for (const Json& message : prompt) {
    if (message.at("role") == "user") text = message.at("content");
  }
  return text;
}

}  // namespace drover::data
