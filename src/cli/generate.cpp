// drover generate
#include <drover/drover.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <iostream>

#include "base/error.h"
#include "base/log.h"
#include "cli/line_editor.h"
#include "cli/verbs.h"
#include "config/table.h"
#include "train/output_dir.h"

namespace drover::cli {
namespace {

void print_reply(api::Generator& generator, const std::string& prompt, const Place& place) {
  const api::Reply reply =
      generator.reply(prompt, [](std::string_view text) { std::cout << text << std::flush; }, place.str());
  std::cout << '\n' << std::flush;
  if (!reply.is_finished) log_note("the text is cut off at --max-new-tokens, or at the model's last position");
}

void answer_typed_lines(api::Generator& generator) {
  log_info("Each line is a prompt. /reset starts a new conversation, and Ctrl-D ends.");
  LineEditor editor;
  for (int64_t number = 1; const std::optional<std::string> line = editor.read(); ++number) {
    if (line == "/reset") {
      generator.reset();
      log_info("The conversation starts afresh.");
    } else if (!line->empty()) {
      print_reply(generator, *line, {"standard input", number});
    }
  }
}

void answer_piped_lines(api::Generator& generator, bool is_chat) {
  std::string line;
  for (int64_t number = 1, prompts = 0; std::getline(std::cin, line); ++number) {
    if (line.ends_with('\r')) line.pop_back();
    if (line.empty()) continue;
    if (++prompts == 2 && is_chat)
      log_note(
          "these lines are one conversation, so each answer sees the earlier ones. `--input FILE` answers prompts on "
          "their own");
    print_reply(generator, line, {"standard input", number});
  }
}

void check_output(const Arguments& arguments) {
  const fs::path file = *arguments.output;
  std::error_code absent;
  if (fs::equivalent(file, *arguments.input, absent) || fs::is_directory(file, absent))
    throw InputError({"--output"}, file.string() + " is the input, or a folder", "Name another file");
  if (std::ranges::count(config::split(".csv .tsv .parquet .arrow .gz .zst"), file.extension().string()) > 0)
    throw InputError({"--output"}, "the answers are written as JSON Lines, which that name does not suggest",
                     "End the name in .jsonl");
  if (!arguments.overwrite && fs::is_regular_file(file, absent) && !fs::is_empty(file, absent))
    throw InputError({"--output"}, file.string() + " already exists", "Add --overwrite, or name another file");
  if (!fs::exists(file, absent)) train::check_writable(fs::absolute(file).parent_path(), {"--output"});
}

// The output is opened with the first answer, so that an earlier failure leaves it as it was.
void answer_file(const api::Settings& settings, const api::GenerateOptions& options, const Arguments& arguments) {
  if (arguments.input == "-")
    throw InputError({"--input"}, "standard input is not read as a file", "Save the records to a file, and name that");
  if (arguments.output && api::rank() == 0) check_output(arguments);
  std::ofstream file;
  int64_t count = 0;
  api::answer(settings, {*arguments.input, arguments.field_prompt}, options, [&](const std::string& line) {
    if (api::rank() != 0) return;
    if (count++ == 0 && arguments.output) {
      make_folders(fs::absolute(*arguments.output).parent_path());
      file.open(*arguments.output);
    }
    if (!((arguments.output ? file : std::cout) << line + '\n' << std::flush))
      throw RunError(fmt::format("{} cannot be written ({}).", arguments.output.value_or("Standard output"),
                                 std::strerror(errno)));
  });
  if (arguments.output)
    log_info(fmt::format("Wrote {} answer{} to {}", count, count == 1 ? "" : "s", *arguments.output));
}

}  // namespace

void run_generate(const Arguments& arguments) {
  const api::Settings settings = api::Settings::for_model(arguments.target, arguments.keys);
  const api::GenerateOptions options{arguments.chat,   arguments.temperature, arguments.max_new_tokens,
                                     arguments.top_k,  arguments.top_p,       arguments.min_p,
                                     arguments.system, arguments.images};
  if (arguments.input) return answer_file(settings, options, arguments);
  api::Generator generator(settings, options);
  if (arguments.prompt) return print_reply(generator, *arguments.prompt, {"--prompt"});
  generator.load_weights();
  if (::isatty(STDIN_FILENO) == 1) return answer_typed_lines(generator);
  answer_piped_lines(generator, arguments.chat || !arguments.system.empty() || !arguments.images.empty());
}

}  // namespace drover::cli
