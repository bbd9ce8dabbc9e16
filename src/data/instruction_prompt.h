// A prompt that is written from a record's instruction, input and system text.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "data/files/record.h"
#include "data/prompt_pattern.h"
#include "data/tally.h"

namespace drover::data {

class InstructionPrompt {
 public:
  // A format that is unset gets Axolotl's default. `place` is the dataset's.
  InstructionPrompt(config::CustomPrompt settings, const Place& place);

  const config::CustomPrompt& settings() const { return settings_; }  // Both of its formats are set.
  // Adds a remark for what the record has and the prompt does not show.
  std::string write(const Record& record, std::vector<Remark>& remarks) const;

 private:
  bool lacks_named_field(const Record& record) const;

  config::CustomPrompt settings_;
  PromptPattern system_;
  PromptPattern with_input_;
  PromptPattern without_input_;
};

}  // namespace drover::data
