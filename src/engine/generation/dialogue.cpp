#include "engine/generation/dialogue.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"

namespace drover::engine {

void check_prompt(const model::ModelSpec& model, const data::Tokenizer& tokenizer,
                  std::span<const data::TokenId> prompt, const Place& place) {
  if (prompt.empty()) throw InputError(place, "the prompt has no tokens", "Give some text to continue");
  if (const data::TokenId highest = std::ranges::max(prompt); highest >= model.vocab_size) {
    throw InputError(
        place,
        fmt::format("the prompt has the token {:?}, for which the model has no embedding", tokenizer.token_of(highest)),
        "Leave it out, or name it under `tokens` to give it an untrained one");
  }
  if (model.has_learned_positions() && std::ssize(prompt) > model.max_positions) {
    throw InputError(
        place, fmt::format("the prompt has {} tokens, and the model {} positions", prompt.size(), model.max_positions),
        "Shorten it");
  }
}

RandomStream random_for(uint64_t seed, std::span<const data::TokenId> prompt, uint64_t earlier_turns) {
  return {seed, "sampling", {earlier_turns, std::accumulate(prompt.begin(), prompt.end(), uint64_t{0}, random_bits)}};
}

Dialogue::Dialogue(const model::ModelSpec& model, const data::TextCodec& codec, bool chat, std::string system,
                   const std::vector<std::string>& images, GenerationOptions options, uint64_t seed)
    : model_(model),
      codec_(codec),
      chat_(chat),
      system_(std::move(system)),
      options_(std::move(options)),
      seed_(seed),
      attachments_{images.empty() ? Json::object() : Json{{"images", images}}, {"--image"}} {
  if (!images.empty()) codec.images.required(attachments_.place);
  if (chat) codec.required_chat({!images.empty() ? "--image" : system_.empty() ? "--chat" : "--system"});
}

void Dialogue::encode_chat(const Place& place) {
  Json messages = Json::array();
  if (!system_.empty()) messages.push_back({{"role", "system"}, {"content", system_}});
  for (size_t index = 0; index < turns_.size(); ++index)
    messages.push_back({{"role", index % 2 == 0 ? "user" : "assistant"}, {"content", turns_[index]}});
  data::RecordImages images(attachments_, {}, codec_);
  prompt_ =
      codec_.tokenizer.encode(codec_.chat->render(images.for_template(messages), nullptr, true, place).text, false).ids;
  images.require_all_shown();
  images_ = images.expand(prompt_, nullptr);
}

void Dialogue::ask(const std::string& prompt, const Place& place) {
  if (!is_utf8(prompt) || !is_utf8(system_)) throw InputError(place, "the prompt is not UTF-8", "Give it as UTF-8");
  if (turns_.size() % 2 == 1) turns_.pop_back();  // A prompt that got no answer.
  turns_.push_back(prompt);
  if (codec_.images.are_supported && attachments_.fields.empty() &&
      prompt.find(data::image_placeholder) != std::string::npos)
    log_warning("the prompt has `<image>`, and the model is shown no image. --image gives one");
  if (chat_) {
    encode_chat(place);
  } else {
    prompt_ = codec_.tokenizer.encode(prompt, true).ids;
  }
  check_prompt(model_, codec_.tokenizer, prompt_, place);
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
    // A character may be unfinished. And a run of byte tokens is decoded as a whole, so a later byte can spoil it all.
    const bool may_change = text.ends_with("\uFFFD") || codec_.tokenizer.token_of(token).starts_with("<0x");
    if (!may_change) show();
  };
  const Request request{prompt_, random_for(seed_, prompt_, turns_.size() - 1), images_};
  const bool finished = generate(engine, shard, {&request, 1}, options).front().is_finished;
  show();
  turns_.push_back(text);
  return finished;
}

}  // namespace drover::engine
