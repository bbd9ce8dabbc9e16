// Cuts a template into tokens, with Jinja's whitespace control under trim_blocks and lstrip_blocks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/jinja/value.h"

namespace drover::data::jinja {

struct Token {
  enum class Kind { data, open_print, close_print, open_block, close_block, name, symbol, string, number, end };

  Kind kind = Kind::end;
  int line = 0;
  std::string text;  // For a string, after its escapes.
  Value number;
};

// The last token is the end.
std::vector<Token> tokenize(std::string_view source);

}  // namespace drover::data::jinja
