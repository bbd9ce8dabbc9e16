// Reading and writing tokenizer.json, whose vocabulary and merges are too large for the general JSON type.
#pragma once

#include <string>

#include "base/json.h"
#include "data/tokenizer/vocabulary.h"

namespace drover::data::tokenizing {

struct TokenizerFile {
  Json pipeline;  // Everything but model.vocab and model.merges.
  Vocabulary vocabulary;
};

TokenizerFile read_tokenizer_file(const fs::path& path);

std::string tokenizer_file_text(Json pipeline, const Vocabulary& vocabulary);

}  // namespace drover::data::tokenizing
