// Text in, text out: prompts that stand alone, or a chat that remembers its turns.
#pragma once

#include "data/text_codec.h"
#include "engine/generation/generator.h"

namespace drover::engine {

class Dialogue {
 public:
  // Keeps a reference to `codec`. Throws InputError for a chat without a template.
  Dialogue(const model::ModelSpec& model, const data::TextCodec& codec, bool chat, GenerationOptions options,
           uint64_t seed);

  // Needs no weights. Throws InputError at `place` for a prompt that the model cannot take.
  void ask(const std::string& prompt, const Place& place);

  // Answers the last prompt, giving `on_text` whole characters as they come, and every special token but the one
  // that stops it. Returns whether the model ended the text.
  bool reply(const Engine& engine, const params::LocalShard& shard,
             const std::function<void(std::string_view)>& on_text);

 private:
  std::vector<data::TokenId> encode_chat(const Place& place) const;

  const data::TextCodec& codec_;
  bool chat_;
  GenerationOptions options_;
  uint64_t seed_;
  int64_t position_limit_;
  int64_t vocabulary_;
  std::vector<std::string> turns_;  // The user's and the model's, alternating.
  std::vector<data::TokenId> prompt_;
};

}  // namespace drover::engine
