// Prompts for the model to answer outside training, as samples with their records.
#pragma once

#include <exception>

#include "data/prepare.h"

namespace drover::data {

// Up to `eval_generate_samples` of the sets' records, evenly spread. Throws InputError for a dataset that has no
// prompts.
SampleSet held_out_questions(const DataContext& context, const std::vector<EvaluationSet>& sets);

struct PromptFile {
  std::string path;
  bool is_chat = false;  // A prompt in plain text becomes a user's message.
  std::string system;    // For records without their own. It may be empty.
  std::optional<std::string> field_prompt;
};

struct FileQuestions {
  SampleSet samples;
  std::exception_ptr failure;  // Of the record after the last of them.
};

// Reads the records as the config's first dataset is read, if the first fits that, and otherwise by their fields.
// `check` throws for a prompt that the model cannot take.
FileQuestions read_questions(const DataContext& context, const PromptFile& file,
                             const std::function<void(const Sample&)>& check);

}  // namespace drover::data
