// Runs a verb, alone or as a rank, and turns failures into exit codes.
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <iostream>

#include "base/log.h"
#include "cli/command_line.h"
#include "comm/job.h"
#include "comm/launch_environment.h"
#include "comm/launcher.h"
#include "config/load.h"

namespace drover::cli {
namespace {

constexpr int run_failed = 1;
constexpr int bad_input = 2;
constexpr int no_room = 3;
constexpr int stopped_by_signal = 128;

// It is needed before the ranks have met, and so before one of them can report a bad config.
double configured_timeout(const Verb& verb, const std::vector<std::string>& words) {
  try {
    const bool asks_for_help = std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0;
    if (asks_for_help) return *Config().ddp_timeout;
    const Arguments arguments = parse(verb, words).value();
    if (arguments.target.empty()) return *Config().ddp_timeout;
    return *load_config(arguments.target, arguments.keys).config.ddp_timeout;
  } catch (const InputError&) {
    return *Config().ddp_timeout;
  }
}

// Returns the exit code of a job that it launched, and otherwise 0.
int run_verb(const std::vector<std::string>& words, bool is_own_rank, Job& job) {
  const Verb& verb = find_verb(words.front());
  const LaunchEnvironment launch = read_launch_environment();
  if (!verb.runs_on_ranks() && launch.rank != 0) return 0;
  const std::vector<std::string> rest(words.begin() + 1, words.end());
  if (verb.runs_on_ranks() && launch.can_join()) {
    job.join(launch, configured_timeout(verb, rest));
  }
  std::optional<Arguments> arguments = parse(verb, rest);
  if (!arguments) return 0;
  arguments->job = &job;
  if (verb.runs_on_ranks() && !is_own_rank) {
    // Flags that set keys stay out of the message, since one might hold a token.
    require_usable_launcher(
        launch, fmt::format("drover {} {}{}", verb.name, arguments->target, arguments->keys.empty() ? "" : " ..."));
    if (arguments->nproc > 1 && job.world().size() == 1) {
      if (std::error_code absent; fs::is_other(arguments->target, absent)) {
        throw InputError({arguments->target}, "several ranks cannot read a config from a pipe", "Save it to a file");
      }
      return launch_ranks(*arguments->nproc, words);
    }
    if (arguments->nproc > 1) {
      throw InputError({"--nproc"}, "a launcher has already started this job's ranks", "Remove the flag");
    }
  }
  verb.run(*arguments);
  return 0;
}

int run(const std::vector<std::string>& given, Job& job) {
  const std::optional<std::vector<std::string>> relayed = arguments_from_launcher();
  const std::vector<std::string>& words = relayed ? *relayed : given;
  if (words.empty()) {
    std::cerr << overview();
    return bad_input;
  }
  int code = 0;
  if (words.front() == "--help" || words.front() == "-h" || words.front() == "help") {
    std::cout << overview();
  } else if (words.front() == "--version") {
    std::cout << "drover " DROVER_VERSION "\n";
  } else {
    code = run_verb(words, relayed.has_value(), job);
  }
  if (!std::cout.flush()) throw RunError("Standard output cannot be written.");
  return code;
}

struct Outcome {
  int code = 0;
  std::string message;
};

Outcome attempt(const std::vector<std::string>& words, Job& job) {
  try {
    return {run(words, job)};
  } catch (const InputError& error) {
    return {bad_input, error.what()};
  } catch (const NoRoomError& error) {
    return {no_room, error.what()};
  } catch (const StoppedBySignal& stop) {
    return {stopped_by_signal + stop.signal(), stop.what()};
  } catch (const AnotherRankEnded& error) {
    return {Session::gave_up, error.what()};
  } catch (const c10::OutOfMemoryError& error) {
    return {run_failed, error.what_without_backtrace()};
  } catch (const std::bad_alloc&) {
    return {run_failed, "Out of memory. Free some, or set a lower `memory_limit`."};
  } catch (const std::exception& error) {
    return {run_failed, error.what()};
  }
}

}  // namespace
}  // namespace drover::cli

int main(int count, char** words) {
  std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails with its cause, and is cleaned up.
  drover::Job job;
  const drover::cli::Outcome outcome = drover::cli::attempt({words + 1, words + count}, job);
  return job.finish(outcome.code, [&](const std::string& who) {
    if (outcome.message.empty()) return;
    (outcome.code > drover::cli::stopped_by_signal ? drover::log_info : drover::log_error)(who + outcome.message);
  });
}
