// Runs a verb, alone or as a rank.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "api/process.h"
#include "api/run_argument.h"
#include "base/stop_signals.h"
#include "cli/command_line.h"
#include "comm/launch_environment.h"
#include "comm/launcher.h"
#include "config/flags.h"
#include "config/load.h"

namespace drover::cli {
namespace {

// It is needed before the ranks have met, and so before one of them can report a bad config.
double configured_timeout(const Verb& verb, const std::vector<std::string>& words) {
  try {
    const bool asks_for_help = std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0;
    if (asks_for_help) return *config::Config().ddp_timeout;
    const Arguments arguments = parse(verb, words).value();
    if (arguments.target.empty()) return *config::Config().ddp_timeout;
    if (api::holds_run(arguments.target)) return *api::load_run(arguments.target, arguments.keys).config.ddp_timeout;
    return *config::load_config(arguments.target, arguments.keys).config.ddp_timeout;
  } catch (const InputError&) {
    return *config::Config().ddp_timeout;
  }
}

// Returns the exit code of a job that it launched, and otherwise 0.
int run_verb(const std::vector<std::string>& words, bool is_own_rank) {
  const Verb& verb = find_verb(words.front());
  const comm::LaunchEnvironment launch = comm::read_launch_environment();
  const std::vector<std::string> rest(words.begin() + 1, words.end());
  const bool uses_ranks = verb.runs_on_ranks() && (verb.run != run_generate || config::flags_set(rest, "input"));
  if (!uses_ranks && launch.rank != 0) return 0;
  if (uses_ranks && launch.can_join()) api::join_job(configured_timeout(verb, rest));
  std::optional<Arguments> arguments = parse(verb, rest);
  if (!arguments) return 0;
  if (arguments->sweep) return run_sweep(*arguments);
  if (uses_ranks && !is_own_rank) {
    // Flags that set keys stay out of the message, since one might hold a token.
    comm::require_usable_launcher(
        launch, fmt::format("drover {} {}{}", verb.name, arguments->target, arguments->keys.empty() ? "" : " ..."));
    if (arguments->nproc > 1 && api::process_job().world().size() == 1) {
      if (std::error_code absent; fs::is_other(arguments->target, absent)) {
        throw InputError({arguments->target}, "several ranks cannot read a config from a pipe", "Save it to a file");
      }
      if (std::error_code absent; arguments->input && fs::is_other(*arguments->input, absent))
        throw InputError({"--input"}, "several ranks cannot read prompts from a pipe", "Save them to a file");
      return comm::launch_ranks(*arguments->nproc, words);
    }
    if (arguments->nproc > 1) {
      throw InputError({"--nproc"}, "a launcher has already started this job's ranks", "Remove the flag");
    }
  }
  verb.run(*arguments);
  return 0;
}

int run(const std::vector<std::string>& given) {
  const std::optional<std::vector<std::string>> relayed = comm::arguments_from_launcher();
  const std::vector<std::string>& words = relayed ? *relayed : given;
  if (words.empty()) {
    std::cerr << overview();
    return 2;
  }
  int code = 0;
  if (words.front() == "--help" || words.front() == "-h" || words.front() == "help") {
    std::cout << overview();
  } else if (words.front() == "--version") {
    std::cout << "drover " << api::version() << "\n";
  } else {
    code = run_verb(words, relayed.has_value());
  }
  if (!std::cout.flush()) throw RunError("Standard output cannot be written.");
  return code;
}

// Unregistering libtorch's operators takes a quarter of a short command's time. Exit handlers run in reverse order, so
// the statics that are made after this call are still destroyed. The leak checker needs the whole exit.
void skip_library_teardown() {
#ifndef __SANITIZE_ADDRESS__
  const auto leave = [](int code, void*) {
    std::fflush(nullptr);
    std::_Exit(code);
  };
  ::on_exit(leave, nullptr);
#endif
}

}  // namespace
}  // namespace drover::cli

int main(int count, char** words) {
  drover::cli::skip_library_teardown();
  std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails with its cause, and is cleaned up.
  drover::tidy_on_stop_signals();
  return drover::api::run_program([&] { return drover::cli::run({words + 1, words + count}); });
}
