// The tokenizer and chat template of a run, with the config's changes applied.
#pragma once

#include <optional>
#include <vector>

#include "config/config.h"
#include "data/chat/chat_template.h"
#include "data/images/processor.h"
#include "data/tokenizer/tokenizer.h"

namespace drover::data {

// A model's own template that cannot be run. It stops only what needs it, and is still exported.
struct RefusedTemplate {
  TemplateSource source;
  InputError reason;
};

// What the model's processor does to images, or why there is none. That stops only what needs it.
struct ImageSupport {
  bool are_supported = false;  // By its family. Otherwise a column of images is a field like any other.
  std::optional<ImageProcessor> processor;
  std::optional<InputError> refusal;  // Of the processor's files.
  bool template_takes_only_parts = false;

  const ImageProcessor& required(const Place& place) const;
};

struct TextCodec {
  Tokenizer tokenizer;
  std::optional<ChatTemplate> chat;
  // What ends an assistant's turn: `eot_tokens`, or else the token that the template puts there. Empty without a
  // template.
  std::vector<TokenId> end_of_turn_ids;
  std::optional<RefusedTemplate> refused_chat;
  // Where the model's generation stops, such as after a tool call. These also end a turn.
  std::vector<TokenId> model_stop_ids;
  ImageSupport images;

  // All that end an assistant's turn: the template's, the EOS token and the model's.
  std::vector<TokenId> turn_ending_ids() const;
  // `chat`, or an InputError that says why there is none. `place` is what needs it.
  const ChatTemplate& required_chat(const Place& place) const;
};

// The tokenizer in `folder`, with `special_tokens` and `tokens` applied.
Tokenizer load_tokenizer(const config::BaseModelConfig& config, const fs::path& folder, std::string_view model_type);

// Applies special_tokens, tokens, the chat template's keys and eot_tokens to the tokenizer in
// `folder`. Unset if the folder has no tokenizer at all and the config asks for none of these: ready token ids need
// no tokenizer. `model_type` is that of config.json.
std::optional<TextCodec> load_text_codec(const config::Config& config, const fs::path& folder,
                                         std::string_view model_type);

// Writes the tokenizer and the template as transformers reads them. `model_type` is that of a config.json beside them.
void save_text_codec(const TextCodec& codec, const fs::path& folder, std::string_view model_type = "");

}  // namespace drover::data
