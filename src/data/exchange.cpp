#include "data/exchange.h"

namespace drover {
namespace {

// The template writes every special token itself.
std::vector<TokenId> encode_chat(const TextCodec& codec, const Json& messages, const Json& tools, bool opens_reply,
                                 const Place& place) {
  return codec.tokenizer.encode(codec.required_chat(place).render(messages, tools, opens_reply, place).text, false).ids;
}

}  // namespace

Json one_turn(std::string_view role, std::string_view content) {
  return Json::array({Json{{"role", role}, {"content", content}}});
}

std::vector<TokenId> encode_prompt(const TextCodec& codec, const Exchange& exchange, const Place& place) {
  if (!exchange.is_chat()) return codec.tokenizer.encode(exchange.prompt.get_ref<const std::string&>(), true).ids;
  if (exchange.prompt.empty()) return {};
  return encode_chat(codec, exchange.prompt, exchange.tools, true, place);
}

std::vector<TokenId> encode_with_reply(const TextCodec& codec, const Exchange& exchange, const Json& reply,
                                       const Place& place) {
  if (exchange.is_chat()) {
    Json messages = exchange.prompt;
    messages.insert(messages.end(), reply.begin(), reply.end());
    return encode_chat(codec, messages, exchange.tools, false, place);
  }
  const auto eos = codec.tokenizer.named_tokens().find("eos_token");
  if (eos == codec.tokenizer.named_tokens().end()) {
    throw InputError(place, "a reply in plain text ends with the EOS token, and the tokenizer has none",
                     "Set `eos_token` under `special_tokens`");
  }
  const auto& answer = reply.get_ref<const std::string&>();
  std::string text = exchange.prompt.get<std::string>() + answer;
  if (answer.empty() || !text.ends_with(eos->second)) text += eos->second;
  return codec.tokenizer.encode(text, true).ids;
}

}  // namespace drover
