// Text in, text out: prompts that stand alone, or a chat that remembers its turns.
#pragma once

#include "data/record_images.h"
#include "data/text_codec.h"
#include "engine/generation/generator.h"

namespace drover::engine {

// Throws InputError at `place` for a prompt that the model cannot take.
void check_prompt(const model::ModelSpec& model, const data::Tokenizer& tokenizer,
                  std::span<const data::TokenId> prompt, const Place& place);

// The numbers that sample the answer to a prompt. They do not depend on the prompts that run beside it.
RandomStream random_for(uint64_t seed, std::span<const data::TokenId> prompt, uint64_t earlier_turns = 0);

class Dialogue {
 public:
  // Keeps the references. Throws InputError for a chat without a template. `system` may be empty. The
  // `images` are paths, and belong to the first turn.
  Dialogue(const model::ModelSpec& model, const data::TextCodec& codec, bool chat, std::string system,
           const std::vector<std::string>& images, GenerationOptions options, uint64_t seed);

  void reset() { turns_.clear(); }

  // Needs no weights. Throws InputError at `place` for a prompt that the model cannot take.
  void ask(const std::string& prompt, const Place& place);

  // Answers the last prompt, giving `on_text` whole characters as they come, and every special token but the one
  // that stops it. Returns whether the model ended the text.
  bool reply(const Engine& engine, const params::LocalShard& shard,
             const std::function<void(std::string_view)>& on_text);

 private:
  void encode_chat(const Place& place);

  const model::ModelSpec& model_;
  const data::TextCodec& codec_;
  bool chat_;
  std::string system_;
  GenerationOptions options_;
  uint64_t seed_;
  std::vector<std::string> turns_;  // The user's and the model's, alternating.
  std::vector<data::TokenId> prompt_;
  data::Record attachments_;         // Its `images` are those paths.
  std::vector<data::Image> images_;  // Of the prompt.
};

}  // namespace drover::engine
