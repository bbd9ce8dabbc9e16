// The decoders of tokenizer.json.
#include "data/tokenizer/decoder.h"

#include <fmt/ranges.h>

#include <charconv>

#include "base/utf8.h"
#include "data/tokenizer/limits.h"
#include "data/tokenizer/pre_tokenizer.h"

namespace drover::data::tokenizing {
namespace {

using Tokens = Decoder::Tokens;

size_t bytes_of(const Tokens& tokens) {
  size_t bytes = 0;
  for (const std::string& token : tokens) bytes += token.size();
  return bytes;
}

std::string joined(const Tokens& tokens, std::string_view separator) {
  return fmt::to_string(fmt::join(tokens, separator));
}

std::string replaced(std::string_view text, const Pattern& pattern, std::string_view content) {
  std::string result;
  size_t done = 0;
  for (const Span match : pattern.find_all(text)) {
    result.append(slice(text, {done, match.begin})).append(content);
    check_growth(text.size(), result.size());
    done = match.end;
  }
  return result.append(text.substr(done));
}

// A token with a character outside the byte alphabet, such as an added one, stands for itself.
std::string spelt_bytes(const std::string& token) {
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const auto [code, size] = character_at(token, at);
    const std::optional<char> byte = byte_for_character(code);
    if (!byte) return token;
    bytes += *byte;
    at += size;
  }
  return bytes;
}

void byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += spelt_bytes(token);
  tokens = {mended_utf8(bytes)};
}

// The byte of a token such as <0x0A>.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

void byte_fallback(Tokens& tokens) {
  Tokens result;
  std::string run;
  const auto end_run = [&] {
    if (!is_utf8(run)) {
      result.insert(result.end(), run.size(), std::string(replacement_character));
    } else if (!run.empty()) {
      result.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = fallback_byte(token)) {
      run += *byte;
    } else {
      end_run();
      result.push_back(std::move(token));
    }
  }
  end_run();
  tokens = std::move(result);
}

Decoder::Step strip(const Setting& step) {
  return [content = step["content"].character(), start = step["start"].count(),
          stop = step["stop"].count()](Tokens& tokens) {
    for (std::string& token : tokens) {
      std::string_view rest = token;
      for (int i = 0; i < start && rest.starts_with(content); ++i) rest.remove_prefix(content.size());
      for (int i = 0; i < stop && rest.ends_with(content); ++i) rest.remove_suffix(content.size());
      token = std::string(rest);
    }
  };
}

Decoder::Step undo_metaspace(const Setting& step) {
  return [mark = Pattern::literal(step["replacement"].character()),
          was_prepended = read_prepend_scheme(step) != PrependScheme::never](Tokens& tokens) {
    for (size_t i = 0; i < tokens.size(); ++i)
      tokens[i] = replaced(tokens[i], mark, i == 0 && was_prepended ? "" : " ");
  };
}

Decoder::Step read_decoder_step(const Setting& step) {
  const std::string type = step["type"].text();
  if (type == "ByteLevel") return byte_level;
  if (type == "ByteFallback") return byte_fallback;
  if (type == "Fuse") return [](Tokens& tokens) { tokens = {joined(tokens, "")}; };
  if (type == "Strip") return strip(step);
  if (type == "Metaspace") return undo_metaspace(step);
  if (type == "Replace") {
    return [pattern = Pattern::read(step["pattern"]), content = step["content"].text()](Tokens& tokens) {
      for (std::string& token : tokens) token = replaced(token, pattern, content);
    };
  }
  step["type"].reject_as_unsupported("ByteLevel, ByteFallback, Fuse, Strip, Metaspace or Replace");
}

}  // namespace

Decoder::Decoder(const Setting& setting) : separator_(setting.is_null() ? " " : "") {
  for (const Setting& step : steps_of(setting, "decoders")) steps_.push_back(read_decoder_step(step));
}

std::string Decoder::decode(Tokens tokens) const {
  const size_t size = bytes_of(tokens);
  const RegexBudget budget(size);
  for (const Step& step : steps_) {
    step(tokens);
    check_growth(size, bytes_of(tokens));
  }
  return joined(tokens, separator_);
}

std::string cleaned_up(std::string text) {
  for (const std::string_view spaced : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    text = replaced(text, Pattern::literal(std::string(spaced)), spaced.substr(1, spaced.find_last_not_of(' ')));
  }
  return text;
}

}  // namespace drover::data::tokenizing
