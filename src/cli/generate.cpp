// drover generate
#include <drover/drover.h>
#include <unistd.h>

#include <iostream>

#include "base/error.h"
#include "base/log.h"
#include "cli/verbs.h"

namespace drover::cli {
namespace {

void print_reply(api::Generator& generator, const std::string& prompt, const Place& place) {
  const api::Reply reply =
      generator.reply(prompt, [](std::string_view text) { std::cout << text << std::flush; }, place.str());
  std::cout << '\n' << std::flush;
  if (!reply.is_finished) log_note("the text is cut off at --max-new-tokens, or at the model's last position");
}

void converse(api::Generator& generator) {
  generator.load_weights();
  const bool on_terminal = ::isatty(STDIN_FILENO) == 1;
  if (on_terminal) log_info("Each line is a prompt. Ctrl-D ends.");
  std::string line;
  for (int64_t number = 1;; ++number) {
    if (on_terminal) std::cerr << "> ";
    if (!std::getline(std::cin, line)) return;
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) print_reply(generator, line, {"standard input", number});
  }
}

}  // namespace

void run_generate(const Arguments& arguments) {
  api::Generator generator(api::Settings::for_model(arguments.target, arguments.keys),
                           {arguments.chat, arguments.temperature, arguments.max_new_tokens});
  arguments.prompt ? print_reply(generator, *arguments.prompt, {"--prompt"}) : converse(generator);
}

}  // namespace drover::cli
