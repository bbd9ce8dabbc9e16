// Loads a tokenizer folder, runs its stages in order, and saves it.
#include "data/tokenizer/tokenizer.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/digest.h"
#include "base/error.h"
#include "base/input_limits.h"
#include "base/log.h"
#include "base/utf8.h"
#include "data/tokenizer/bpe.h"
#include "data/tokenizer/decoder.h"
#include "data/tokenizer/limits.h"
#include "data/tokenizer/post_processor.h"
#include "data/tokenizer/special_tokens.h"
#include "data/tokenizer/tokenizer_file.h"
#include "data/tokenizer/windows.h"

namespace drover::data::tokenizing {
namespace {

// A link to nowhere counts, so that reading it fails aloud.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

fs::path find_tokenizer_file(const fs::path& folder) {
  if (is_present(folder / "tokenizer.json")) return folder / "tokenizer.json";
  for (const char* other : {"tokenizer.model", "vocab.json", "tekken.json"}) {
    if (!is_present(folder / other)) continue;
    std::string quoted;
    for (const char letter : folder.string()) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
    throw InputError({folder.string()}, fmt::format("has {} but no tokenizer.json", other),
                     fmt::format("Convert it with `python -c 'import sys, transformers; transformers.AutoTokenizer."
                                 "from_pretrained(sys.argv[1]).save_pretrained(sys.argv[1])' '{}'`",
                                 quoted));
  }
  throw InputError({folder.string()}, "has no tokenizer.json", "Name a model or folder that has a tokenizer");
}

// A file that may be absent, and is null then.
struct OptionalFile {
  explicit OptionalFile(const fs::path& file) : path(file), json(is_present(file) ? read_json_object(file) : Json()) {}

  Setting root() const { return {json, path.string()}; }

  fs::path path;
  Json json;
};

OptionalFile model_config_in(const fs::path& folder, std::string_view fallback_type) {
  OptionalFile file(folder / "config.json");
  if (file.json.is_null() && !fallback_type.empty()) file.json = {{"model_type", fallback_type}};
  return file;
}

// The vocabulary as slow tokenizers and llama.cpp read it, by file name. It is held, since the folder may be gone by
// the time of a save.
std::map<std::string, std::string> read_older_forms(const fs::path& folder) {
  std::map<std::string, std::string> forms;
  for (const char* name : {"tokenizer.model", "vocab.json", "merges.txt"}) {
    if (std::error_code absent; !fs::is_regular_file(folder / name, absent)) continue;
    forms[name] = read_file_within(folder / name, max_file_mebibytes, "a tokenizer", mend_the_file);
  }
  return forms;
}

bool have_same_tokens(const Vocabulary& one, const Vocabulary& other) {
  if (one.id_limit() != other.id_limit() || one.merges().size() != other.merges().size()) return false;
  for (TokenId id = 0; id < one.id_limit(); ++id) {
    const std::string *first = one.token_of(id), *second = other.token_of(id);
    if (first == nullptr || second == nullptr ? first != second : *first != *second) return false;
  }
  return std::ranges::equal(one.merges(), other.merges(), [](const Merge& first, const Merge& second) {
    return first.left == second.left && first.right == second.right;
  });
}

// A folder's files, with tokenizer.json as the tokenizer's class rebuilds it.
struct Files {
  Files(const fs::path& folder, std::string_view model_type)
      : tokenizer_path(find_tokenizer_file(folder)),
        tokenizer(read_tokenizer_file(tokenizer_path)),
        config(folder / "tokenizer_config.json"),
        model_config(model_config_in(folder, model_type)),
        classes(choose_class(folder, tokenizer.pipeline, config.root(), model_config.root())),
        older_forms(read_older_forms(folder)) {
    if (classes.used.rebuild != nullptr) classes.used.rebuild(tokenizer.pipeline, config.root());
    if (config.root().has("fast_tokenizer_files")) {
      config.root()["fast_tokenizer_files"].reject_as_unsupported("a single tokenizer.json");
    }
  }

  Setting pipeline() const { return {tokenizer.pipeline, tokenizer_path.string()}; }

  fs::path tokenizer_path;
  TokenizerFile tokenizer;
  OptionalFile config;
  OptionalFile model_config;
  ClassChoice classes;
  std::map<std::string, std::string> older_forms;
};

Json token_json(const AddedToken& token) {
  return {{"content", token.content}, {"single_word", token.single_word}, {"lstrip", token.lstrip},
          {"rstrip", token.rstrip},   {"normalized", token.normalized},   {"special", token.special}};
}

// The stages refer to each other, so this is never moved.
struct Pipeline {
  Pipeline(const fs::path& folder, std::string_view type_of_model)
      : files(folder, type_of_model),
        model_type(type_of_model),
        normalizer(files.pipeline()["normalizer"]),
        pre_tokenizer(files.pipeline()["pre_tokenizer"]),
        bpe(files.pipeline()["model"], vocabulary()),
        decoder(files.pipeline()["decoder"]),
        splits_special_tokens(config()["split_special_tokens"].flag_or(false)),
        cleans_up(config()["clean_up_tokenization_spaces"].flag_or(false) &&
                  config()["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"].flag_or(false)),
        added(vocabulary(), normalizer, splits_special_tokens) {
    const OptionalFile old_map(folder / "special_tokens_map.json");
    const OptionalFile old_added(folder / "added_tokens.json");
    const RegexBudget budget(0);  // Added tokens are normalised.
    special = load_tokens({files.pipeline(), config(), old_map.root(), old_added.root()}, files.classes.used, added);
    post_processor = read_post_processor(files.pipeline()["post_processor"], size());
    if (is_present(files.model_config.path) && patches_mistral_regex(config(), files.model_config.root(), size())) {
      config()["fix_mistral_regex"].reject("is not implemented", "Remove it to use tokenizer.json as it is");
    }
  }
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  const Vocabulary& vocabulary() const { return files.tokenizer.vocabulary; }
  Setting config() const { return files.config.root(); }
  int64_t size() const {
    return std::max(vocabulary().id_limit(), added.all().empty() ? 0 : added.all().rbegin()->first + 1);
  }

  void append_tokens(std::string_view text, Encoding& encoding) const {
    const auto append_added = [&](TokenId id, Span origin) {
      encoding.ids.push_back(id);
      encoding.offsets.push_back(origin);
    };
    for (const Segment raw : added.split(text, false)) {
      if (raw.id != no_token) {
        append_added(raw.id, raw.span);
        continue;
      }
      const AlignedText normalized = normalizer.normalize(text, raw.span);
      for (const Segment segment : added.split(normalized.bytes(), true)) {
        if (segment.id != no_token) {
          append_added(segment.id, normalized.origin(segment.span));
        } else {
          bpe.append_tokens(pre_tokenizer.split(normalized.part(segment.span)), encoding);
        }
      }
    }
  }

  // The stages as they run here, so that a reader that takes the file as it is gets the same ids as the class gives.
  std::string saved_tokenizer() const {
    Json json = files.tokenizer.pipeline;
    json["truncation"] = nullptr;
    json["padding"] = nullptr;
    json["added_tokens"] = Json::array();
    for (const auto& [id, entry] : added.all()) {
      Json item = {{"id", id}};
      item.update(token_json(entry.token));
      json["added_tokens"].push_back(std::move(item));
    }
    return tokenizer_file_text(std::move(json), vocabulary());
  }

  // Where config.json makes transformers 5 take the file as it is, the class that it came with stays for other readers.
  const TokenizerClass& saved_class(std::string_view type_beside) const {
    const ClassChoice& classes = files.classes;
    const bool may_keep = classes.used.rebuild == nullptr && imposed_class(type_beside) == classes.used.name;
    return may_keep && classes.stated ? *classes.stated : classes.used;
  }

  Json saved_config(const TokenizerClass& saved) const {
    Json json = files.config.json.is_null() ? Json::object() : files.config.json;
    for (const char* key : {"added_tokens_decoder", "additional_special_tokens", "auto_map", "chat_template",
                            "extra_special_tokens", "fix_mistral_regex", "model_specific_special_tokens",
                            "name_or_path", "special_tokens_map_file", "token", "tokenizer_file"}) {
      json.erase(key);
    }
    json["tokenizer_class"] = saved.name;
    // transformers 4's plain class would add `token_type_ids`, which its `generate` refuses.
    if (saved.rebuild == nullptr) json.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
    // transformers 5 ignores these two, but other readers do not, and have defaults for SentencePiece's classes.
    const bool is_sentencepiece = saved.alphabet == Alphabet::sentencepiece;
    if (is_sentencepiece || json.contains("add_bos_token")) json["add_bos_token"] = !post_processor.before.empty();
    if (is_sentencepiece || json.contains("add_eos_token")) json["add_eos_token"] = !post_processor.after.empty();
    // It is their default, and stating it makes transformers 4 pass over tokenizer.json.
    if (is_sentencepiece && json.value("add_prefix_space", Json()) == true) json.erase("add_prefix_space");
    // A role that is left out would get the class's default.
    for (const auto& [role, token] : saved.default_tokens) json[role] = nullptr;
    for (const std::string_view role : standard_roles) {
      if (json.contains(role)) json[role] = nullptr;
    }
    for (const auto& [role, token] : special.named) {
      (role.ends_with("_token") ? json[role] : json["extra_special_tokens"][role]) = token;
    }
    if (!special.extra.empty()) json["additional_special_tokens"] = special.extra;
    Json::object_t numbered;  // Appended to, since adding by key searches all the others.
    for (const auto& [id, entry] : added.all()) numbered.emplace_back(std::to_string(id), token_json(entry.token));
    json["added_tokens_decoder"] = std::move(numbered);
    return json;
  }

  Files files;
  std::string model_type;  // Of the model that it is used with, if known.
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  Decoder decoder;
  bool splits_special_tokens;
  bool cleans_up;
  AddedTokens added;
  SpecialTokens special;
  PostProcessor post_processor;
};

}  // namespace
}  // namespace drover::data::tokenizing

namespace drover::data {

struct Tokenizer::State : tokenizing::Pipeline {
  using Pipeline::Pipeline;
};

Tokenizer::Tokenizer(const fs::path& folder, std::string_view model_type)
    : state_(std::make_unique<State>(folder, model_type)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

Encoding Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  // Positions are 32 bits wide, and normalising and marking spaces make a text longer.
  constexpr size_t max_size = size_t{256} << 20;
  if (text.size() > max_size) throw InputError({}, "a text is longer than 256 MiB", "Split it into several documents");
  if (!is_utf8(text)) throw InputError({}, "a text is not valid UTF-8", "Convert it to UTF-8");
  const tokenizing::RegexBudget budget(text.size());
  Encoding encoding;
  const auto add_special = [&](const std::vector<TokenId>& ids, size_t at) {
    if (!add_special_tokens) return;
    encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
    encoding.offsets.resize(encoding.ids.size(), {at, at});
  };
  add_special(state_->post_processor.before, 0);
  const auto encode_part = [&](std::string_view part) {
    Encoding tokens;
    state_->append_tokens(part, tokens);
    return tokens;
  };
  tokenizing::encode_in_windows(text, encode_part, [&](const Encoding& tokens) {
    encoding.ids.insert(encoding.ids.end(), tokens.ids.begin(), tokens.ids.end());
    encoding.offsets.insert(encoding.offsets.end(), tokens.offsets.begin(), tokens.offsets.end());
  });
  add_special(state_->post_processor.after, text.size());
  return encoding;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  std::vector<std::string> tokens;
  for (const TokenId id : ids) {
    if (const auto* entry = state_->added.find(id)) {
      // `tokenizers` knows special tokens by their text, so it keeps one that the normalizer has respelt.
      const bool is_skipped = skip_special_tokens && is_special(state_->added.id_of(entry->spelling));
      if (!is_skipped) tokens.push_back(entry->spelling);
    } else if (const std::string* token = state_->vocabulary().token_of(id)) {
      tokens.push_back(*token);
    }
  }
  std::string text = state_->decoder.decode(std::move(tokens));
  return state_->cleans_up ? tokenizing::cleaned_up(std::move(text)) : text;
}

int64_t Tokenizer::size() const { return state_->size(); }

std::optional<TokenId> Tokenizer::id_of(std::string_view token) const {
  TokenId id = state_->added.id_of(token);
  if (id == tokenizing::no_token) id = state_->vocabulary().id_of(token);
  return id == tokenizing::no_token ? std::nullopt : std::optional(id);
}

std::string Tokenizer::token_of(TokenId id) const {
  if (const auto* entry = state_->added.find(id)) return entry->token.content;
  const std::string* token = state_->vocabulary().token_of(id);
  return token != nullptr ? *token : "";
}

bool Tokenizer::is_special(TokenId id) const {
  const auto* entry = state_->added.find(id);
  return entry != nullptr && entry->token.special;
}

bool Tokenizer::is_added(TokenId id) const { return state_->added.find(id) != nullptr; }

const std::map<std::string, std::string>& Tokenizer::named_tokens() const { return state_->special.named; }

std::optional<TokenId> Tokenizer::named_id(const std::string& role) const {
  const auto found = named_tokens().find(role);
  return found == named_tokens().end() ? std::nullopt : id_of(found->second);
}

TokenId Tokenizer::add_token(const std::string& token, bool special) {
  if (token.empty() || !is_utf8(token)) {
    throw InputError({}, "a token to add is empty or not valid UTF-8", "Give the token's text");
  }
  return state_->added.add(tokenizing::AddedToken::plain(token, special));
}

TokenId Tokenizer::set_named_token(const std::string& role, const std::string& token) {
  if (std::ranges::count(tokenizing::standard_roles, role) == 0 && !named_tokens().contains(role)) {
    throw InputError({}, fmt::format("\"{}\" is not the role of a special token", role),
                     fmt::format("Use one of {}", fmt::join(tokenizing::standard_roles, ", ")));
  }
  const TokenId id = add_token(token, true);
  state_->special.named[role] = token;
  return id;
}

std::string Tokenizer::fingerprint() const {
  Digest digest;
  digest.add_field(state_->saved_tokenizer()).add_field(state_->splits_special_tokens ? "split" : "whole");
  for (const auto& [role, token] : named_tokens()) digest.add_field(role).add_field(token);
  return digest.hex();
}

void Tokenizer::log_differences() const {
  const tokenizing::Files& files = state_->files;
  const std::string imposed = tokenizing::imposed_class(state_->model_type);
  if (!imposed.empty() && imposed != tokenizing::plain_class && imposed != files.classes.used.name) {
    log_warning(fmt::format(
        "{} is read as {}, but transformers 5 reads that of every {} model as {}, which may give other ids. Load the "
        "export's tokenizer with `PreTrainedTokenizerFast.from_pretrained`",
        files.tokenizer_path.string(), files.classes.used.name, state_->model_type, imposed));
  } else if (!files.classes.misfit.empty()) {
    log_note(fmt::format(
        "{} is taken as it is, since its vocabulary does not fit the class {}: one is byte-level and the other is not. "
        "transformers 5.17 goes by the class, and loses the spaces. An export names a class that fits",
        files.tokenizer_path.string(), files.classes.misfit));
  }
}

bool Tokenizer::inherit(const Tokenizer& base) {
  if (!tokenizing::have_same_tokens(state_->vocabulary(), base.state_->vocabulary())) return false;
  tokenizing::Files& own = state_->files;
  const tokenizing::Files& theirs = base.state_->files;
  own.older_forms.insert(theirs.older_forms.begin(), theirs.older_forms.end());
  if (theirs.classes.stated) own.classes.stated = theirs.classes.stated;
  return true;
}

const tokenizing::TokenizerFile& Tokenizer::file() const { return state_->files.tokenizer; }

void Tokenizer::save(const fs::path& folder, std::string_view model_type) const {
  write_file(folder / "tokenizer.json", state_->saved_tokenizer());
  write_json_file(folder / "tokenizer_config.json", state_->saved_config(state_->saved_class(model_type)));
  for (const auto& [name, content] : state_->files.older_forms) write_file(folder / name, content);
}

}  // namespace drover::data
