// The tokenizer classes of transformers 5. Most keep only the vocabulary, merges and post-processor of tokenizer.json
// and build the rest in code, so the class that AutoTokenizer picks decides the ids.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/json_fwd.h"
#include "data/tokenizer/setting.h"

namespace drover::data::tokenizing {

// The class that takes tokenizer.json as it is, under the one name that transformers 4 knows too.
constexpr const char* plain_class = "PreTrainedTokenizerFast";

enum class Alphabet { any, bytes, sentencepiece };

struct TokenizerClass {
  std::string name;
  // Writes the class's own stages into the JSON of tokenizer.json. Null for the class that takes the file as it is.
  void (*rebuild)(Json& pipeline, const Setting& tokenizer_config) = nullptr;
  Alphabet alphabet = Alphabet::any;  // That of the vocabularies which its stages fit.
  // By role, in the order in which they are added. An empty token means none, whatever else offers one.
  std::vector<std::pair<std::string, std::string>> default_tokens;
  bool resets_special_tokens = false;  // They lose options such as lstrip.
};

struct ClassChoice {
  TokenizerClass used;
  // The one that the files name, if it fits the vocabulary. transformers 4 and llama.cpp go by it alone.
  std::optional<TokenizerClass> stated;
  std::string misfit;  // The name of one that was asked for and passed over, since it would garble the text.
};

// `pipeline` is tokenizer.json as it is written.
ClassChoice choose_class(const fs::path& folder, const Json& pipeline, const Setting& tokenizer_config,
                         const Setting& model_config);

// The name of the class that transformers 5 gives a model of this type whatever its files name, or empty.
std::string imposed_class(std::string_view model_type);

// Whether transformers would swap the tokenizer's regular expression for that of Mistral's own library.
bool patches_mistral_regex(const Setting& tokenizer_config, const Setting& model_config, int64_t vocabulary_size);

}  // namespace drover::data::tokenizing
