// Searching text. Regular expressions go to Oniguruma, the engine that `tokenizers` uses.
#include "data/tokenizer/pattern.h"

#include <fmt/format.h>
#include <oniguruma.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <stdexcept>

#include "base/error.h"
#include "data/tokenizer/limits.h"
#include "data/tokenizer/unicode.h"

namespace drover::data::tokenizing {
namespace {

const OnigUChar* bytes_of(std::string_view text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

std::string describe(int code, OnigErrorInfo* details) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  return {message.begin(), message.begin() + onig_error_code_to_str(message.data(), code, details)};
}

// Oniguruma does not tell how often a search went back, so it gets a small allowance, and starts again with a larger
// one for as long as the budget pays for those that it used up.
int search_within_budget(OnigRegex regex, std::string_view text, size_t at, OnigRegion* region, OnigMatchParam* limits,
                         RegexBudget& budget) {
  const OnigUChar* begin = bytes_of(text);
  const OnigUChar* end = begin + text.size();
  for (uint64_t retries = 256;; retries *= 2) {
    onig_set_retry_limit_in_search_of_match_param(limits, retries);
    const int code = onig_search_with_param(regex, begin, end, begin + at, end, region, ONIG_OPTION_NONE, limits);
    if (code != ONIGERR_RETRY_LIMIT_IN_SEARCH_OVER || !budget.spend(retries)) return code;
  }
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
  if (setting["Regex"].text().size() > max_regex_bytes) {
    setting["Regex"].reject(fmt::format("is longer than {} bytes", max_regex_bytes));
  }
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
  // Unlike string_view::find, memmem takes linear time.
  for (size_t at = 0;
       const void* found = ::memmem(text.data() + at, text.size() - at, literal_.data(), literal_.size());) {
    const size_t begin = static_cast<const char*>(found) - text.data();
    at = begin + literal_.size();
    matches.push_back({begin, at});
  }
  return matches;
}

std::vector<Span> Pattern::find_with_regex(std::string_view text) const {
  const auto release = [](OnigRegion* region) { onig_region_free(region, 1); };
  const std::unique_ptr<OnigRegion, decltype(release)> region(onig_region_new(), release);
  const std::unique_ptr<OnigMatchParam, decltype(&onig_free_match_param)> limits(onig_new_match_param(),
                                                                                 onig_free_match_param);
  // A repeat keeps a way back for each character that it takes.
  onig_set_match_stack_limit_size_of_match_param(limits.get(), std::min<size_t>(1'000'000 + 4 * text.size(), 1 << 30));
  RegexBudget budget(text.size());
  std::vector<Span> matches;
  for (size_t at = 0;;) {
    const int code = search_within_budget(regex_.get(), text, at, region.get(), limits.get(), budget);
    if (code == ONIG_MISMATCH) break;
    if (code < 0) {
      throw InputError(
          {}, fmt::format("the tokenizer's regular expression gave up on a text ({})", describe(code, nullptr)),
          "Shorten the text's longest run of like characters, or simplify the expression in tokenizer.json");
    }
    // With \K in a look-behind, a match would start inside the one before it.
    const Span match{std::max<size_t>(region->beg[0], at), static_cast<size_t>(region->end[0])};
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

}  // namespace drover::data::tokenizing
