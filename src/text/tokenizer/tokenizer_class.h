// The tokenizer classes of transformers 5. Most keep only the vocabulary, merges and post-processor of tokenizer.json
// and build the rest in code, so the class that AutoTokenizer picks decides the ids.
#pragma once

#include <map>
#include <string>

#include "base/files.h"
#include "base/json_fwd.h"
#include "text/tokenizer/setting.h"

namespace drover::tokenizing {

struct TokenizerClass {
  std::string name;
  // Writes the class's own stages into the JSON of tokenizer.json. Null for the class that takes the file as it is.
  void (*rebuild)(Json& pipeline, const Setting& tokenizer_config) = nullptr;
  std::map<std::string, std::string> default_tokens;  // By role. An empty token means none, whatever else offers one.
  bool resets_special_tokens = false;                 // They lose options such as lstrip.
};

TokenizerClass choose_class(const fs::path& folder, const Setting& tokenizer_config, const Setting& model_config);

// Whether transformers would swap the tokenizer's regular expression for that of Mistral's own library.
bool patches_mistral_regex(const Setting& tokenizer_config, const Setting& model_config, int64_t vocabulary_size);

}  // namespace drover::tokenizing
