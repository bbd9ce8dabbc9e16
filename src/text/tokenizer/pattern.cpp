// Searching text. Regular expressions go to Oniguruma, the engine that `tokenizers` uses.
#include "text/tokenizer/pattern.h"

#include <fmt/format.h>
#include <oniguruma.h>

#include <array>
#include <mutex>
#include <stdexcept>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace drover::tokenizing {
namespace {

const OnigUChar* bytes_of(std::string_view text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

std::string describe(int code, OnigErrorInfo* details) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  return {message.begin(), message.begin() + onig_error_code_to_str(message.data(), code, details)};
}

}  // namespace

Pattern Pattern::literal(std::string text) {
  if (text.empty()) return regex("");
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  // Searching is safe from many threads, but Oniguruma sets up its tables while it compiles.
  static std::mutex compiling;
  const std::scoped_lock lock(compiling);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);
  OnigRegex compiled = nullptr;
  OnigErrorInfo details{};
  const int code = onig_new(&compiled, bytes_of(source), bytes_of(source) + source.size(), ONIG_OPTION_NONE, encoding,
                            ONIG_SYNTAX_ONIGURUMA, &details);
  if (code != ONIG_NORMAL) throw std::invalid_argument(describe(code, &details));
  Pattern pattern;
  pattern.regex_.reset(compiled, onig_free);
  return pattern;
}

Pattern Pattern::any_character(bool (*is_wanted)(char32_t)) {
  Pattern pattern;
  pattern.is_wanted_ = is_wanted;
  return pattern;
}

Pattern Pattern::read(const Setting& setting) {
  if (setting.has("String")) return literal(setting["String"].text());
  try {
    return regex(setting["Regex"].text());
  } catch (const std::invalid_argument& error) {
    setting["Regex"].reject(fmt::format("is not a regular expression ({})", error.what()));
  }
}

std::vector<Span> Pattern::find_all(std::string_view text) const {
  if (text.empty()) return {};
  if (regex_) return find_with_regex(text);
  std::vector<Span> matches;
  if (is_wanted_ != nullptr) {
    for (size_t at = 0; at < text.size();) {
      const auto [code, size] = character_at(text, at);
      if (is_wanted_(code)) matches.push_back({at, at + size});
      at += size;
    }
    return matches;
  }
  for (size_t at = text.find(literal_); at != std::string_view::npos; at = text.find(literal_, matches.back().end)) {
    matches.push_back({at, at + literal_.size()});
  }
  return matches;
}

std::vector<Span> Pattern::find_with_regex(std::string_view text) const {
  const auto release = [](OnigRegion* region) { onig_region_free(region, 1); };
  const std::unique_ptr<OnigRegion, decltype(release)> region(onig_region_new(), release);
  const OnigUChar* begin = bytes_of(text);
  const OnigUChar* end = begin + text.size();
  std::vector<Span> matches;
  for (size_t at = 0;;) {
    const int code = onig_search(regex_.get(), begin, end, begin + at, end, region.get(), ONIG_OPTION_NONE);
    if (code == ONIG_MISMATCH) break;
    if (code < 0) {
      throw InputError(
          {}, fmt::format("the tokenizer's regular expression gave up on a text ({})", describe(code, nullptr)),
          "Shorten the text's longest run of like characters");
    }
    const Span match{static_cast<size_t>(region->beg[0]), static_cast<size_t>(region->end[0])};
    // An empty match does not count right after another match.
    if (matches.empty() || match.end > matches.back().end) {
      matches.push_back(match);
      at = match.end;
    } else if (at < text.size()) {
      at += character_at(text, at).size;
    } else {
      break;
    }
  }
  return matches;
}

}  // namespace drover::tokenizing
