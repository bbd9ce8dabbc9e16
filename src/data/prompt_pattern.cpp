#include "data/prompt_pattern.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/log.h"

namespace drover::data {
namespace {

// The word of a "{word}" that `text` starts with, or nothing.
std::string_view leading_placeholder(std::string_view text) {
  if (!text.starts_with('{')) return {};
  const size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_", 1);
  return end != std::string_view::npos && text[end] == '}' ? text.substr(1, end - 1) : std::string_view();
}

}  // namespace

PromptPattern::PromptPattern(std::string_view pattern, const std::vector<std::string_view>& names, std::string_view key,
                             const Place& place) {
  if (parse(pattern, names, true)) return;
  parse(pattern, names, false);
  for (size_t index = 0; index < pattern.size(); ++index) {
    const std::string_view word = leading_placeholder(pattern.substr(index));
    if (word.empty() || std::ranges::find(names, word) != names.end()) continue;
    const std::string problem = fmt::format("{{{}}} in `{}` is not a placeholder", word, key);
    const std::string remedy =
        fmt::format("The placeholders are {{{}}}, whatever the data's fields are called", fmt::join(names, "} and {"));
    // With no placeholder at all, every prompt would be the same.
    if (placeholders_.empty()) throw InputError(place, problem, remedy);
    log_warning(fmt::format("{}: {}, and stays as text. {}.", place.str(), problem, remedy));
  }
}

bool PromptPattern::parse(std::string_view pattern, const std::vector<std::string_view>& names, bool as_python) {
  texts_.assign(1, "");
  placeholders_.clear();
  while (!pattern.empty()) {
    const auto name = std::ranges::find(names, leading_placeholder(pattern));
    if (name != names.end()) {
      placeholders_.push_back(name - names.begin());
      texts_.emplace_back();
      pattern.remove_prefix(name->size() + 2);
      continue;
    }
    const bool must_be_doubled = as_python && (pattern[0] == '{' || pattern[0] == '}');
    if (must_be_doubled && !pattern.substr(1).starts_with(pattern[0])) return false;
    texts_.back() += pattern[0];
    pattern.remove_prefix(must_be_doubled ? 2 : 1);
  }
  return true;
}

std::string PromptPattern::fill(std::initializer_list<std::string_view> values) const {
  std::string text = texts_[0];
  for (size_t index = 0; index < placeholders_.size(); ++index) {
    text.append(std::data(values)[placeholders_[index]]).append(texts_[index + 1]);
  }
  return text;
}

bool PromptPattern::shows(size_t name_index) const {
  return std::ranges::find(placeholders_, name_index) != placeholders_.end();
}

}  // namespace drover::data
