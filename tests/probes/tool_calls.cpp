// Usage: tool_calls < CASES
// Each line has a chat `template`, a model's `text` and its `tools`. It prints a line with the calls in that text, or
// with the reason why the template is refused.
#include <iostream>

#include "data/call_syntax.h"

int main() try {
  using drover::Json;
  for (std::string line; std::getline(std::cin, line);) {
    const Json given = Json::parse(line);
    Json found;
    try {
      const drover::data::ChatTemplate chat({given.at("template")}, {{"bos_token", "<s>"}, {"eos_token", "</s>"}});
      found =
          drover::data::CallSyntax(chat, {}).find_calls(given.at("text").get<std::string>(), given.at("tools")).calls;
    } catch (const drover::InputError& error) {
      found = error.what();
    }
    std::cout << drover::json_line(found) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
