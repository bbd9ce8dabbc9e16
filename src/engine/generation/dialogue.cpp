#include "engine/generation/dialogue.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/json.h"
#include "base/utf8.h"

namespace drover::engine {

Dialogue::Dialogue(const model::ModelSpec& model, const data::TextCodec& codec, bool chat, GenerationOptions options,
                   uint64_t seed)
    : codec_(codec),
      chat_(chat),
      options_(std::move(options)),
      seed_(seed),
      position_limit_(!model.has_learned_positions() ? std::numeric_limits<int32_t>::max() : model.max_positions),
      vocabulary_(model.vocab_size) {
  if (chat) codec.required_chat({"--chat"});
}

std::vector<data::TokenId> Dialogue::encode_chat(const Place& place) const {
  Json messages = Json::array();
  for (const std::string& turn : turns_) {
    messages.push_back({{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", turn}});
  }
  return codec_.tokenizer.encode(codec_.chat->render(messages, nullptr, true, place).text, false).ids;
}

void Dialogue::ask(const std::string& prompt, const Place& place) {
  if (!is_utf8(prompt)) throw InputError(place, "the prompt is not UTF-8", "Give it as UTF-8");
  if (turns_.size() % 2 == 1) turns_.pop_back();  // A prompt that got no answer.
  turns_.push_back(prompt);
  prompt_ = chat_ ? encode_chat(place) : codec_.tokenizer.encode(prompt, true).ids;
  if (prompt_.empty()) throw InputError(place, "the prompt has no tokens", "Give some text to continue");
  if (const data::TokenId highest = std::ranges::max(prompt_); highest >= vocabulary_) {
    throw InputError(place,
                     fmt::format("the prompt has the token {:?}, for which the model has no embedding",
                                 codec_.tokenizer.token_of(highest)),
                     "Leave it out, or name it under `tokens` to give it an untrained one");
  }
  if (std::ssize(prompt_) > position_limit_) {
    throw InputError(
        place, fmt::format("the prompt has {} tokens, and the model {} positions", prompt_.size(), position_limit_),
        "Shorten it");
  }
}

bool Dialogue::reply(const Engine& engine, const params::LocalShard& shard,
                     const std::function<void(std::string_view)>& on_text) {
  // A token's text depends on its neighbours, so all are decoded each time, and only what is new is passed on.
  std::vector<data::TokenId> tokens;
  std::string text;
  size_t shown = 0;
  const auto show = [&] {
    if (text.size() > shown) on_text(std::string_view(text).substr(shown));
    shown = std::max(shown, text.size());
  };
  GenerationOptions options = options_;
  options.on_token = [&](data::TokenId token) {
    tokens.push_back(token);
    text = codec_.tokenizer.decode(tokens, false);
    const bool may_be_half_a_character = text.ends_with("\uFFFD");
    if (!may_be_half_a_character) show();
  };
  const Request request{prompt_, RandomStream(seed_, "sampling", {turns_.size()})};
  const bool finished = generate(engine, shard, {&request, 1}, options).front().is_finished;
  show();
  turns_.push_back(text);
  return finished;
}

}  // namespace drover::engine
