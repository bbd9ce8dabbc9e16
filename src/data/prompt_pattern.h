// A custom prompt's text with {placeholders}.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace drover::data {

class PromptPattern {
 public:
  // Only `names` are placeholders. A pattern that Python's str.format takes means the same here, so doubled braces
  // are single ones; in any other, all braces are text. `key` and `place` are for a warning about a {word} that looks
  // like a placeholder and is none.
  PromptPattern(std::string_view pattern, const std::vector<std::string_view>& names, std::string_view key,
                const Place& place);

  // `values` are in the order of the names. Nothing in them is interpreted.
  std::string fill(std::initializer_list<std::string_view> values) const;
  bool shows(size_t name_index) const;

 private:
  bool parse(std::string_view pattern, const std::vector<std::string_view>& names, bool as_python);

  std::vector<std::string> texts_;  // One more than there are placeholders.
  std::vector<size_t> placeholders_;
};

}  // namespace drover::data
