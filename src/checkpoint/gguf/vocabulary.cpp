#include "checkpoint/gguf/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/gguf/pre_tokenizers.h"
#include "data/prompt_replies.h"
#include "data/tokenizer/tokenizer_file.h"

namespace drover::checkpoint::gguf {
namespace {

enum TokenType : uint8_t { normal = 1, unknown, control, user_defined, unused, byte };

constexpr std::string_view space_mark = "\u2581";

TokenType type_of(const data::Tokenizer& tokenizer, data::TokenId id, bool has_byte_tokens) {
  const std::string token = tokenizer.token_of(id);
  if (token.empty()) return unused;
  if (has_byte_tokens && token.size() == 6 && token.starts_with("<0x") && token.ends_with('>')) return byte;
  if (has_byte_tokens && tokenizer.named_id("unk_token") == id) return unknown;
  if (tokenizer.is_special(id)) return control;
  // Gemma lists its runs of spaces as added tokens, and reaches them by merges.
  return tokenizer.is_added(id) && !token.starts_with(space_mark) ? user_defined : normal;
}

// There is one for each row of the embedding.
void set_tokens(Conversion& whole, const data::Tokenizer& tokenizer, bool has_byte_tokens) {
  std::vector<std::string> tokens;
  std::vector<int32_t> types;
  for (data::TokenId id = 0; id < whole.model.vocab_size; ++id) {
    types.push_back(type_of(tokenizer, id, has_byte_tokens));
    tokens.push_back(types.back() == unused ? fmt::format("[PAD{}]", id) : tokenizer.token_of(id));
  }
  whole.file.set_texts("tokenizer.ggml.tokens", tokens);
  whole.file.set_counts("tokenizer.ggml.token_type", types);
}

void set_merges(Conversion& whole, const data::tokenizing::Vocabulary& vocabulary) {
  std::vector<std::string> merges;
  for (const data::tokenizing::Merge& merge : vocabulary.merges())
    merges.push_back(*vocabulary.token_of(merge.left) + " " + *vocabulary.token_of(merge.right));
  whole.file.set_texts("tokenizer.ggml.merges", merges);
}

void describe_byte_level(Conversion& whole, const data::Tokenizer& tokenizer) {
  const Json& pipeline = tokenizer.file().pipeline;
  const PreTokenizerMatch match = match_pre_tokenizer(pipeline);
  whole.file.set_text("tokenizer.ggml.model", "gpt2");
  whole.file.set_text("tokenizer.ggml.pre", match.name);
  set_merges(whole, tokenizer.file().vocabulary);
  const auto kept = [&](std::string_view text) {
    return tokenizer.decode(tokenizer.encode(text, false).ids, false) == text;
  };
  if (!match.is_exact || !kept("Ab c"))
    whole.deviations.insert(fmt::format(
        "cannot split text as this tokenizer does, so some texts get other ids. The nearest way is `{}`", match.name));
  if (!kept("e\u0301")) whole.deviations.insert("does not normalise Unicode, so give it text in NFC");
}

// llama.cpp joins the neighbours that make the token with the highest score, so the earliest merge gets that.
void describe_sentencepiece(Conversion& whole, const data::Tokenizer& tokenizer) {
  const data::tokenizing::Vocabulary& vocabulary = tokenizer.file().vocabulary;
  const auto has_mark = [&](std::string_view text) {
    return std::ranges::any_of(tokenizer.encode(text, false).ids,
                               [&](data::TokenId id) { return tokenizer.token_of(id).starts_with(space_mark); });
  };
  // For Gemma 4 it does read merges, but cuts the text at line breaks first.
  const auto crosses_lines = [&](const data::tokenizing::Merge& merge) {
    return vocabulary.token_of(merge.left)->ends_with('\n') != vocabulary.token_of(merge.right)->starts_with('\n');
  };
  const bool marks_start = has_mark("a");
  const bool has_merges =
      whole.architecture.name == "gemma4" && !marks_start && std::ranges::none_of(vocabulary.merges(), crosses_lines);
  whole.file.set_text("tokenizer.ggml.model", has_merges ? "gemma4" : "llama");
  whole.file.set_flag("tokenizer.ggml.add_space_prefix", marks_start);
  if (!tokenizer.id_of("\u2581"))
    whole.deviations.insert("writes each space as the bytes of U+2581, which this tokenizer does not");
  if (has_merges) return set_merges(whole, vocabulary);
  const std::vector<data::tokenizing::Merge>& merges = vocabulary.merges();
  std::vector<float> scores(whole.model.vocab_size, -static_cast<float>(merges.size()));
  for (int64_t rank = std::ssize(merges) - 1; rank >= 0; --rank) {
    if (merges[rank].result < std::ssize(scores)) scores[merges[rank].result] = -static_cast<float>(rank);
  }
  whole.file.set_reals("tokenizer.ggml.scores", scores);
  const auto special = tokenizer.named_tokens().find("eos_token");
  if (marks_start && special != tokenizer.named_tokens().end() && !has_mark(special->second + "a"))
    whole.deviations.insert(
        "puts a space after each special token, and before a text that starts with one, which this tokenizer does not");
}

// llama.cpp's special tokens swallow the white space after them only in a model of this name.
void name_phi3(Conversion& whole, const data::Tokenizer& tokenizer) {
  const auto has = [&](const char* token) {
    return tokenizer.id_of(token).value_or(INT32_MAX) < whole.model.vocab_size;
  };
  if (std::ranges::all_of(std::array{"<unk>", "<s>", "</s>", "<|endoftext|>", "<|end|>"}, has) &&
      tokenizer.encode("<|end|>\n", false).ids.size() == 1)
    whole.file.set_text("general.name", "Phi-3");
}

// There are three places for them. Templates read the first as `eos_token`.
void set_stop_tokens(Conversion& whole, const data::TextCodec& codec) {
  std::vector<data::TokenId> ids;
  if (const std::optional<data::TokenId> eos = codec.tokenizer.named_id("eos_token")) ids.push_back(*eos);
  for (const std::vector<data::TokenId>& more : {codec.end_of_turn_ids, whole.source.stop_tokens()})
    std::ranges::copy_if(more, std::back_inserter(ids),
                         [&](data::TokenId id) { return std::ranges::count(ids, id) == 0; });
  constexpr std::array places = {"eos", "eot", "eom"};
  for (size_t index = 0; index < ids.size(); ++index) {
    if (index < places.size()) {
      whole.file.set_count(fmt::format("tokenizer.ggml.{}_token_id", places.at(index)), ids[index]);
    } else {
      whole.deviations.insert(fmt::format("may not stop at {:?}, since a file names only three stop tokens",
                                          codec.tokenizer.token_of(ids[index])));
    }
  }
}

// llama.cpp adds it to a chat too, where a template that lacks it was trained without it.
std::string set_start_token(Conversion& whole, const data::TextCodec& codec) {
  const data::Tokenizer& tokenizer = codec.tokenizer;
  const std::vector<data::TokenId> plain = tokenizer.encode("a", false).ids, framed = tokenizer.encode("a", true).ids;
  const bool is_opened = !plain.empty() && framed.front() != plain.front();
  std::string start = is_opened ? tokenizer.token_of(framed.front()) : "";
  if (is_opened && codec.chat &&
      !codec.chat->render(data::one_turn("user", "a"), nullptr, true, {}).text.starts_with(start)) {
    whole.deviations.insert(fmt::format("will not put {} before plain text, since the chat template does not write it",
                                        std::exchange(start, "")));
  }
  const std::optional<data::TokenId> named =
      tokenizer.named_id("bos_token") ? tokenizer.named_id("bos_token") : tokenizer.named_id("eos_token");
  if (is_opened || named) whole.file.set_count("tokenizer.ggml.bos_token_id", is_opened ? framed.front() : *named);
  whole.file.set_flag("tokenizer.ggml.add_bos_token", !start.empty());
  whole.file.set_flag("tokenizer.ggml.add_eos_token", !codec.chat && !plain.empty() && framed.back() != plain.back());
  return start;
}

}  // namespace

std::string convert_vocabulary(Conversion& conversion) {
  const data::TextCodec& codec = *conversion.source.codec();
  const data::Tokenizer& tokenizer = codec.tokenizer;
  const bool is_byte_level =
      json_line(tokenizer.file().pipeline.value("pre_tokenizer", Json())).find("ByteLevel") != std::string::npos;
  conversion.require(is_byte_level || tokenizer.id_of("<0x0A>").has_value(), "tokenizer that cannot spell every byte");
  set_tokens(conversion, tokenizer, !is_byte_level);
  is_byte_level ? describe_byte_level(conversion, tokenizer) : describe_sentencepiece(conversion, tokenizer);
  name_phi3(conversion, tokenizer);
  for (const auto& [role, key] : {std::pair{"unk_token", "unknown"}, {"pad_token", "padding"}}) {
    if (const std::optional<data::TokenId> id = tokenizer.named_id(role))
      conversion.file.set_count(fmt::format("tokenizer.ggml.{}_token_id", key), *id);
  }
  set_stop_tokens(conversion, codec);
  if (const data::TemplateSource* chat = codec.chat           ? &codec.chat->source()
                                         : codec.refused_chat ? &codec.refused_chat->source
                                                              : nullptr) {
    conversion.file.set_text("tokenizer.chat_template", chat->text);
    if (chat->tool_use_text) conversion.file.set_text("tokenizer.chat_template.tool_use", *chat->tool_use_text);
  }
  return set_start_token(conversion, codec);
}

}  // namespace drover::checkpoint::gguf
