// drover train --sweep. Each run is a process of its own, so that it has its own ranks and its own peak of memory.
#include "config/sweep.h"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <set>

#include "api/process.h"
#include "api/run_argument.h"
#include "base/child_process.h"
#include "base/json.h"
#include "base/log.h"
#include "base/stop_signals.h"
#include "cli/verbs.h"
#include "config/flags.h"
#include "train/output_dir.h"
#include "train/report/lead_metrics.h"
#include "train/report/metrics.h"
#include "train/report/page.h"

namespace drover::cli {
namespace {

struct Run {
  config::SweepRun changes;
  fs::path folder;
  std::vector<std::string> flags;
  bool resumes = false;
  int exit_code = 0;
};

config::Config load(const Arguments& arguments, const std::vector<std::string>& flags) {
  return (api::holds_run(arguments.target) ? api::load_run(arguments.target, flags)
                                           : config::load_config(arguments.target, flags))
      .config;
}

// The settings reach the config as flags, which its errors would name in place of the sweep's lines.
config::Config load_run_of_sweep(const Arguments& arguments, const Run& run) try {
  return load(arguments, run.flags);
} catch (const InputError& error) {
  std::string text = error.what();
  for (const config::Value& setting : run.changes.settings) {
    const std::string flag = fmt::format("--{}:", setting.key);
    for (size_t at = 0; (at = text.find(flag, at)) != std::string::npos; ++at)
      text.replace(at, flag.size() - 1, setting.place.str());
  }
  throw api::Error(
      2, fmt::format("{}\nThat is in the sweep's run {}. No run has started.", text, run.folder.filename().string()));
}

// Whether these flags would leave the settings that its folder has recorded as they are.
bool is_recorded_with(const Run& run, std::vector<std::string> flags) {
  const auto recorded_with = [&](const std::vector<std::string>& words) {
    return config::config_to_json(config::load_config(run.folder / checkpoint::settings_file_name, words).config);
  };
  flags.emplace_back("--auto_resume_from_checkpoints=true");
  return recorded_with({flags.back()}) == recorded_with(flags);
}

// Runs are numbered by their place in the sweep, which an edit can shift.
void check_resumes_itself(const Run& run) {
  for (const config::Value& setting : run.changes.settings) {
    if (!api::holds_run(run.folder) || is_recorded_with(run, config::SweepRun{{setting}}.flags())) continue;
    throw InputError(setting.place,
                     fmt::format("{} was trained with another `{}` than {}, so it cannot be resumed as this run",
                                 run.folder.string(), setting.key, config::flow_text(setting)),
                     "Undo the change to the sweep, or give it another `output_dir`");
  }
}

std::vector<Run> plan_runs(const Arguments& arguments, const fs::path& folder,
                           const std::vector<config::SweepRun>& all) {
  std::vector<Run> runs;
  std::set<std::string> repositories;
  for (const config::SweepRun& changes : all) {
    Run& run = runs.emplace_back(changes, folder / fmt::format("sweep{:04}", runs.size() + 1), arguments.keys);
    for (const config::Value& setting : changes.settings) {
      if (setting.key == "output_dir" || config::flags_set(arguments.keys, setting.key))
        throw InputError(setting.place, fmt::format("`{}` is also set by a flag, or by the sweep itself", setting.key),
                         "Remove it here, or remove the flag");
    }
    std::ranges::copy(changes.flags(), std::back_inserter(run.flags));
    run.flags.push_back("--output_dir=" + run.folder.string());
    const config::Config config = load_run_of_sweep(arguments, run);
    run.resumes = config.auto_resume_from_checkpoints;
    if (config.hub_model_id && !repositories.insert(*config.hub_model_id).second) {
      throw InputError(config.place_of("hub_model_id"), "the sweep's runs would replace each other on the Hub",
                       "Remove `hub_model_id`, and upload the best with `drover export RUN --push REPO`");
    }
    if (run.resumes) check_resumes_itself(run);
    if (!run.resumes && !arguments.overwrite) train::check_holds_no_run(run.folder, {"--sweep"});
  }
  return runs;
}

// Whether its folder has the result of these very settings.
bool has_ended(const Run& run) try {
  api::require_one_result(run.folder);
  return is_recorded_with(run, run.flags);
} catch (const InputError&) {
  return false;
}

// The child leads a process group, so that it gets each stop signal once, from here. `stop` becomes such a signal.
int run_child(std::vector<std::string> words, int& stop) {
  sigset_t awaited, before;
  ::sigemptyset(&awaited);
  for (const int signal : stop_signals()) ::sigaddset(&awaited, signal);
  ::sigaddset(&awaited, SIGCHLD);
  std::signal(SIGCHLD, SIG_DFL);
  ::sigprocmask(SIG_BLOCK, &awaited, &before);
  const std::vector<char*> pointers = c_strings(words);
  const pid_t child = ::fork();
  if (child < 0) throw RunError("The sweep cannot start a process.");
  if (child == 0) {
    ::setpgid(0, 0);
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    ::sigprocmask(SIG_SETMASK, &before, nullptr);
    ::execv(pointers.front(), pointers.data());
    ::_exit(1);
  }
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    if (const int signal = ::sigwaitinfo(&awaited, nullptr); signal > 0 && signal != SIGCHLD)
      ::kill(child, stop = signal);
  }
  ::sigprocmask(SIG_SETMASK, &before, nullptr);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::vector<std::string> command_of(const Arguments& arguments, const Run& run) {
  std::vector<std::string> words = {fs::read_symlink("/proc/self/exe"), "train", arguments.target};
  if (arguments.overwrite) words.emplace_back("--overwrite");
  if (arguments.nproc) words.push_back(fmt::format("--nproc={}", *arguments.nproc));
  words.insert(words.end(), run.flags.begin(), run.flags.end());
  return words;
}

void write_report(const fs::path& folder, std::span<const Run> runs) {
  std::vector<fs::path> folders;
  for (const Run& run : runs) {
    if (fs::exists(run.folder / checkpoint::metrics_file_name)) folders.push_back(run.folder);
  }
  if (!folders.empty()) write_file(folder / "sweep.html", train::report_page(folders));
}

Json outcome_of(const Run& run) {
  Json outcome = {{"output_dir", run.folder.string()}, {"exit_code", run.exit_code}, {"settings", Json::object()}};
  for (const config::Value& setting : run.changes.settings)
    outcome["settings"][setting.key] = config::flow_text(setting);
  if (run.exit_code == 0) outcome.update(train::last_metrics(run.folder));
  return outcome;
}

}  // namespace

int run_sweep(const Arguments& arguments) {
  if (api::process_job().world().size() > 1)
    throw InputError({"--sweep"}, "a sweep starts its own processes, and a launcher started this one",
                     "Run it alone, with --nproc");
  if (std::error_code absent; fs::is_other(arguments.target, absent))
    throw InputError({arguments.target}, "several runs cannot read a config from a pipe", "Save it to a file");
  const std::vector<config::SweepRun> all = config::read_sweep(*arguments.sweep);
  // The config may lack what the sweep sets, so it is loaded as its first run has it.
  Run first{all.front(), "sweep0001", arguments.keys};
  std::ranges::copy(first.changes.flags(), std::back_inserter(first.flags));
  const fs::path folder = load_run_of_sweep(arguments, first).output_dir;
  std::vector<Run> runs = plan_runs(arguments, folder, all);

  int code = 0;
  for (size_t index = 0; Run& run : runs) {
    log_info(fmt::format("Run {} of {}: {}", ++index, runs.size(), run.changes.describe()));
    int stop = 0;
    if (run.resumes && has_ended(run)) {
      log_info(run.folder.string() + " already holds its result");
    } else {
      run.exit_code = run_child(command_of(arguments, run), stop);
    }
    write_report(folder, std::span(runs).first(index));
    if (stop != 0)
      throw StoppedBySignal(stop, "The sweep is stopped. To go on with it, add --auto-resume-from-checkpoints.");
    code = code != 0 ? code : run.exit_code;
  }
  Json outcomes = Json::array();
  for (const Run& run : runs) {
    const Json& outcome = outcomes.emplace_back(outcome_of(run));
    log_info(fmt::format("{}: {} ({})", run.folder.string(),
                         run.exit_code != 0 ? fmt::format("failed with the exit code {}", run.exit_code)
                                            : train::describe_result(outcome),
                         run.changes.describe()));
  }
  if (fs::exists(folder / "sweep.html")) log_info("Wrote " + (folder / "sweep.html").string());
  if (arguments.json) std::cout << json_line({{"output_dir", folder.string()}, {"runs", outcomes}}) << '\n';
  return code;
}

}  // namespace drover::cli
