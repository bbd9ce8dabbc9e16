#include "train/rewards/regex_rule.h"

#include <fmt/format.h>
#include <oniguruma.h>

#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "train/rewards/wording.h"

namespace drover::train {
namespace {

const OnigUChar* bytes_of(const std::string& text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

std::string describe(int code, OnigErrorInfo* details) {
  std::array<OnigUChar, ONIG_MAX_ERROR_MESSAGE_LEN> message{};
  return {message.begin(), message.begin() + onig_error_code_to_str(message.data(), code, details)};
}

// Oniguruma may read past the end of broken UTF-8.
std::string with_broken_bytes_replaced(std::string_view text) {
  std::string mended;
  for (size_t broken = 0; (broken = find_broken_utf8(text)) != std::string_view::npos; text.remove_prefix(broken + 1)) {
    mended.append(text.substr(0, broken)).append("\uFFFD");
  }
  return mended.append(text);
}

// Python's, with the possessive repeats of Python 3.11. A compiled pattern keeps the address.
OnigSyntaxType* python_syntax() {
  static OnigSyntaxType syntax = [] {
    OnigSyntaxType copy = *ONIG_SYNTAX_PYTHON;
    copy.op2 |= ONIG_SYN_OP2_PLUS_POSSESSIVE_REPEAT | ONIG_SYN_OP2_PLUS_POSSESSIVE_INTERVAL;
    return copy;
  }();
  return &syntax;
}

// To Python \xE9 is a character, but to Oniguruma a byte. Both read \u00E9 alike.
std::string with_hex_escapes_widened(std::string pattern) {
  for (size_t at = 0; (at = pattern.find('\\', at)) != std::string::npos; at += 2) {
    if (pattern[at + 1] == 'x') pattern.replace(at + 1, 1, "u00");
  }
  return pattern;
}

// Everyday patterns, such as two `.*` in a row, take quadratic time, and must not end a run. The cap is some seconds.
uint64_t allowed_retries(uint64_t bytes) { return std::min<uint64_t>(10'000'000 + bytes * bytes, 2'000'000'000); }

class RegexRule : public RewardRule {
 public:
  explicit RegexRule(const config::RewardConfig& reward) : reward_(reward) {
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1);
    const std::string source = with_hex_escapes_widened(with_broken_bytes_replaced(reward.text));
    OnigRegex compiled = nullptr;
    OnigErrorInfo details{};
    const int code = onig_new(&compiled, bytes_of(source), bytes_of(source) + source.size(), ONIG_OPTION_NONE, encoding,
                              python_syntax(), &details);
    if (code != ONIG_NORMAL) {
      throw InputError(
          reward.place,
          fmt::format("the `regex` `{}` is not a regular expression ({})", reward.text, describe(code, &details)),
          "Write it as for Python's `re`, in single quotes so that YAML keeps its backslashes");
    }
    regex_.reset(compiled);
  }

  std::optional<double> score(const Reply& reply) override {
    const std::string text = with_broken_bytes_replaced(reply.completion);
    const std::unique_ptr<OnigMatchParam, decltype(&onig_free_match_param)> limits(onig_new_match_param(),
                                                                                   onig_free_match_param);
    onig_set_retry_limit_in_match_of_match_param(limits.get(), allowed_retries(text.size()));
    onig_set_retry_limit_in_search_of_match_param(limits.get(), allowed_retries(text.size()));
    onig_set_match_stack_limit_size_of_match_param(limits.get(),
                                                   std::min<size_t>(1'000'000 + 16 * text.size(), 1 << 30));
    const OnigUChar* begin = bytes_of(text);
    const OnigUChar* end = begin + text.size();
    const int code =
        onig_search_with_param(regex_.get(), begin, end, begin, end, nullptr, ONIG_OPTION_NONE, limits.get());
    if (code >= 0) return 1;
    if (code == ONIG_MISMATCH) return 0;
    throw RunError(
        fmt::format("The reward `regex` `{}`{} backtracked too much on a completion of the row{}, and gave up ({}). "
                    "Simplify it, above all where one repeat holds another, as in `(a+)+`.",
                    reward_.text, in_brackets(reward_.place), in_brackets(reply.place), describe(code, nullptr)));
  }

 private:
  config::RewardConfig reward_;
  std::unique_ptr<OnigRegexType, decltype(&onig_free)> regex_{nullptr, onig_free};
};

}  // namespace

std::unique_ptr<RewardRule> make_regex_rule(const config::RewardConfig& reward) {
  return std::make_unique<RegexRule>(reward);
}

}  // namespace drover::train
