#include "data/prompt_replies.h"

#include <algorithm>

#include "data/field_account.h"
#include "data/template_habits.h"

namespace drover::data {
namespace {

Json for_template(const PromptReplies& exchange, const Json& messages) {
  return exchange.images ? exchange.images->for_template(messages) : messages;
}

// The template writes every special token itself.
TokensAndImages encode_chat(const PromptRepliesEncoder& encoder, const Json& written, bool opens_reply,
                            const Place& place, PromptReplies& exchange) {
  const ChatTemplate& chat = exchange.chat ? *exchange.chat : encoder.codec.required_chat(place);
  const Json messages = for_template(exchange, written);
  const RenderedChat rendered = chat.render(messages, exchange.tools, opens_reply, place);
  if (std::ranges::count(exchange.remarks, Remark::left_out) == 0 &&
      leaves_out(chat, messages, exchange.tools, rendered, encoder.dataset))
    exchange.remarks.push_back(Remark::left_out);
  if (exchange.record != nullptr)
    mark_shown_fields(chat, messages, exchange.tools, opens_reply, rendered, *exchange.record);
  TokensAndImages encoded{encoder.codec.tokenizer.encode(rendered.text, false).ids};
  if (exchange.images) encoded.images = exchange.images->expand(encoded.ids, nullptr);
  return encoded;
}

// What the template writes for the first message of the answer, up to the end of its turn.
std::optional<std::string> written_answer(const ChatTemplate& chat, const PromptReplies& exchange, const Place& place) {
  Json messages = exchange.prompt;
  messages.push_back(exchange.answer.front());
  const RenderedChat whole = chat.render(for_template(exchange, messages), exchange.tools, false, place);
  if (!whole.turns.back()) return std::nullopt;
  const Span body = whole.turns.back()->body;
  // The model also has to write any markup between its prompt and the body, such as an empty block of reasoning.
  const std::string prompt = chat.render(for_template(exchange, exchange.prompt), exchange.tools, true, place).text;
  const size_t begin = whole.text.starts_with(prompt) ? std::min(prompt.size(), body.end) : body.begin;
  return whole.text.substr(begin, body.end - begin);
}

}  // namespace

Json one_turn(std::string_view role, std::string_view content) {
  return Json::array({Json{{"role", role}, {"content", content}}});
}

TokensAndImages PromptRepliesEncoder::prompt(PromptReplies& exchange, const Place& place) const {
  if (!exchange.is_chat()) return {codec.tokenizer.encode(exchange.prompt.get_ref<const std::string&>(), true).ids};
  if (exchange.prompt.empty()) return {};
  return encode_chat(*this, exchange.prompt, true, place, exchange);
}

TokensAndImages PromptRepliesEncoder::with_reply(PromptReplies& exchange, const Json& reply, const Place& place) const {
  if (exchange.is_chat()) {
    Json messages = exchange.prompt;
    messages.insert(messages.end(), reply.begin(), reply.end());
    return encode_chat(*this, messages, false, place, exchange);
  }
  const auto eos = codec.tokenizer.named_tokens().find("eos_token");
  if (eos == codec.tokenizer.named_tokens().end()) {
    throw InputError(place, "a reply in plain text ends with the EOS token, and the tokenizer has none",
                     "Set `eos_token` under `special_tokens`");
  }
  const auto& answer = reply.get_ref<const std::string&>();
  std::string text = exchange.prompt.get<std::string>() + answer;
  if (answer.empty() || !text.ends_with(eos->second)) text += eos->second;
  return {codec.tokenizer.encode(text, true).ids};
}

Question PromptRepliesEncoder::question(PromptReplies& exchange, const Place& place) const {
  auto [ids, images] = prompt(exchange, place);
  Question question{std::move(ids), exchange.prompt, exchange.tools, {}, std::move(images)};
  if (exchange.answer.is_string()) question.answer = exchange.answer;
  if (exchange.answer.is_array() && !question.ids.empty())
    question.answer = written_answer(exchange.chat ? *exchange.chat : codec.required_chat(place), exchange, place);
  return question;
}

}  // namespace drover::data
