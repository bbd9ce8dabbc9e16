#include "data/implicit_prompt.h"

#include <algorithm>

namespace drover::data {
namespace {

bool has_role(const Json& message, std::string_view role) { return message.at("role") == role; }

// Whether it starts from the beginning, and does not go on after the assistant's turn that `prompt` ends with.
bool is_whole_conversation(const Json& reply, const Json& prompt) {
  if (prompt.empty()) return true;
  if (!has_role(reply[0], "user") && !has_role(reply[0], "system")) return false;
  return reply.size() > 1 && (has_role(prompt.back(), "user") || std::ranges::count(prompt, reply[0]) > 0);
}

}  // namespace

void take_prompt_from_conversations(PromptReplies& exchange) {
  std::vector<Json>& replies = exchange.replies;
  const auto is_whole = [&](const Json& reply) { return is_whole_conversation(reply, exchange.prompt); };
  if (replies.empty() || !std::ranges::all_of(replies, is_whole)) return;
  const Json &first = replies.front(), &last = replies.back();
  // A prompt that is written out wins over the one question that the replies repeat.
  const bool keeps_prompt = !exchange.prompt.empty() && first.size() == 2 && last.size() == 2;
  size_t shared = keeps_prompt ? 1 : 0;
  while (shared + 1 < std::min(first.size(), last.size()) && first[shared] == last[shared]) ++shared;
  if (!keeps_prompt) {
    Json prompt = Json::array();
    if (!exchange.prompt.empty() && has_role(exchange.prompt[0], "system") && !has_role(first[0], "system")) {
      prompt.push_back(exchange.prompt[0]);
    }
    for (size_t index = 0; index < shared; ++index) prompt.push_back(first[index]);
    exchange.prompt = std::move(prompt);
  }
  for (Json& reply : replies) reply.erase(reply.begin(), reply.begin() + static_cast<ptrdiff_t>(shared));
}

void take_prompt_from_texts(PromptReplies& exchange) {
  const std::string chosen = exchange.replies.at(0), rejected = exchange.replies.at(1);
  size_t shared = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  // Each reply keeps a character, and the space before its first word.
  const bool is_prefix = shared == std::min(chosen.size(), rejected.size());
  if (is_prefix && shared > 0) --shared;
  while (shared > 0 && (chosen[shared] & 0xC0) == 0x80) --shared;
  if (!is_prefix && shared > 0 && chosen[shared - 1] == ' ') --shared;
  exchange.prompt = chosen.substr(0, shared);
  exchange.replies[0] = chosen.substr(shared);
  exchange.replies[1] = rejected.substr(shared);
}

}  // namespace drover::data
