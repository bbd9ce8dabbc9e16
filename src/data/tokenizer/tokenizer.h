// A Hugging Face tokenizer folder, giving the ids of transformers' AutoTokenizer.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace drover::data {

using TokenId = int32_t;

// Bytes [begin, end) of a text.
struct Span {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const Span&) const = default;
};

namespace tokenizing {
struct TokenizerFile;
}

struct Encoding {
  std::vector<TokenId> ids;
  // The bytes of the input that each token stands for, its leading space included. Empty for a token that the
  // post-processor added. Spans hold whole characters, so tokens that share one overlap, and a space that the
  // tokenizer put in front has the span of the character after it.
  std::vector<Span> offsets;
};

// The const methods may be called from many threads at once.
class Tokenizer {
 public:
  // Reads tokenizer.json with tokenizer_config.json and its older companions. Throws InputError, by name, for
  // anything that is not implemented. `model_type` chooses the class where the folder has no config.json to do so.
  explicit Tokenizer(const fs::path& folder, std::string_view model_type = "");
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // `text` is valid UTF-8.
  Encoding encode(std::string_view text, bool add_special_tokens) const;
  // Valid UTF-8, with U+FFFD for broken bytes. Ids outside the vocabulary are skipped.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens) const;

  int64_t size() const;  // One more than the highest id.
  std::optional<TokenId> id_of(std::string_view token) const;
  std::string token_of(TokenId id) const;  // Empty for an id outside the vocabulary.
  bool is_special(TokenId id) const;
  bool is_added(TokenId id) const;  // Special or not.

  // The tokens that have a role, such as "eos_token" to "</s>". Roles that are null are absent.
  const std::map<std::string, std::string>& named_tokens() const;
  std::optional<TokenId> named_id(const std::string& role) const;

  // These follow transformers' add_tokens and add_special_tokens: a known token keeps its id.
  TokenId add_token(const std::string& token, bool special);
  TokenId set_named_token(const std::string& role, const std::string& token);

  // tokenizer.json as it runs here, without the tokens that were added.
  const tokenizing::TokenizerFile& file() const;

  // Changes whenever encode() could.
  std::string fingerprint() const;

  // Logs where transformers would give other ids, for these files or for a model's export with them.
  void log_differences() const;

  // If `base` has the same tokens and merges, takes from it what save() writes only for other readers, and an adapter's
  // folder lacks. Returns whether it has.
  bool inherit(const Tokenizer& base);

  // Writes tokenizer.json and tokenizer_config.json, added tokens included and without a chat template, and the
  // vocabulary in the older forms that it came with. `model_type` is that of a config.json beside them, if one will be.
  void save(const fs::path& folder, std::string_view model_type = "") const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::data
