// A prompt with the replies that a record gives to it, and their tokens as TRL's trainers make them.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "data/format.h"
#include "data/record_images.h"

namespace drover::data {

// The prompt and the replies are all text, or all lists of messages.
struct PromptReplies {
  Json prompt;
  Json tools;                   // Null without any.
  std::vector<Json> replies;    // None, one, or the chosen and then the rejected.
  bool is_undesirable = false;  // Of a single reply.
  Json answer;  // The reply that the record holds to be right, even if only its prompt is wanted. Null without one.
  std::vector<Remark> remarks;
  // Where it comes from a record: that, and its template and images if it is a chat.
  const Record* record = nullptr;
  std::shared_ptr<const ChatTemplate> chat;
  std::shared_ptr<RecordImages> images;

  bool is_chat() const { return prompt.is_array(); }
};

// A list of one message.
Json one_turn(std::string_view role, std::string_view content);

struct TokensAndImages {
  std::vector<TokenId> ids;
  std::vector<Image> images;
};

// All add a remark to `exchange` if the template leaves something out.
struct PromptRepliesEncoder {
  const TextCodec& codec;
  const config::DatasetConfig& dataset;

  // Up to where a reply starts.
  TokensAndImages prompt(PromptReplies& exchange, const Place& place) const;
  // The prompt and `reply` as one document. Plain text ends with one EOS.
  TokensAndImages with_reply(PromptReplies& exchange, const Json& reply, const Place& place) const;
  Question question(PromptReplies& exchange, const Place& place) const;
};

}  // namespace drover::data
