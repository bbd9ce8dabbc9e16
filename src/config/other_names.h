// The names that transformers, TRL, PEFT and LlamaFactory give to settings. None is a key here.
#pragma once

#include <span>
#include <string_view>

namespace drover::config {

struct OtherName {
  std::string_view names;   // Apart by spaces.
  std::string_view key;     // Ours, as a flag's path, where it takes the same values.
  std::string_view remedy;  // Otherwise.
  bool false_asks_for_something = false;
};

std::span<const OtherName> other_names();

}  // namespace drover::config
