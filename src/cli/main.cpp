// Reads the command line, runs the verb, and turns failures into exit codes.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>

#include "base/log.h"
#include "base/words.h"
#include "cli/verbs.h"
#include "config/load.h"

namespace drover::cli {
namespace {

constexpr int run_failed = 1;
constexpr int bad_input = 2;

struct Verb {
  std::string_view name;
  std::string_view target;
  std::string_view summary;
  void (*add_flags)(CLI::App&, Arguments&);
  void (*run)(const Arguments&);
};

void add_overwrite(CLI::App& app, Arguments& arguments) {
  app.add_flag("--overwrite", arguments.overwrite, "Replace what an earlier run left in the output folder");
}

void add_json(CLI::App& app, Arguments& arguments) { app.add_flag("--json", arguments.json, "Print one JSON object"); }

void add_config_flags(CLI::App& app, Arguments& arguments) {
  add_json(app, arguments);
  app.add_flag("--reference", arguments.reference, "Print the reference of all keys, as Markdown");
}

void add_preprocess_flags(CLI::App& app, Arguments& arguments) {
  CLI::Option* debug = app.add_flag("--debug", arguments.debug, "Show samples with their trained tokens marked");
  app.add_option("--debug-num-examples", arguments.debug_samples, "How many to show")
      ->capture_default_str()
      ->needs(debug);
  app.add_option("--dump", arguments.dump, "Write a JSON line for each training sample")->type_name("FILE");
}

void add_generate_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("--prompt", arguments.prompt, "Without it, each line of standard input is a prompt");
  app.add_flag("--chat", arguments.chat, "Put prompts in the chat template, and remember the turns");
  app.add_option("--temperature", arguments.temperature, "0 is greedy")->capture_default_str();
  app.add_option("--max-new-tokens,--max_new_tokens", arguments.max_new_tokens, "The longest answer")
      ->capture_default_str();
}

constexpr auto verbs = std::to_array<Verb>({
    {"train", "CONFIG", "Train a model or an adapter", add_overwrite, run_train},
    {"config", "CONFIG", "Check a config and print its resolved settings", add_config_flags, run_config},
    {"preprocess", "CONFIG", "Tokenize and cache the data", add_preprocess_flags, run_preprocess},
    {"evaluate", "CONFIG", "Print the loss on the evaluation data", add_json, run_evaluate},
    {"generate", "MODEL_OR_CONFIG", "Continue a prompt, or chat", add_generate_flags, run_generate},
    {"inference", "MODEL_OR_CONFIG", "The same as generate", add_generate_flags, run_generate},
    {"merge-lora", "CONFIG", "Write the model with its adapter merged in to output_dir/merged", add_overwrite,
     run_merge_lora},
});

std::string overview() {
  std::string text = "Drover trains language models.\n\nUsage: drover VERB CONFIG [--key value]...\n\n";
  for (const Verb& verb : verbs) text += fmt::format("  {:<12}{}\n", verb.name, verb.summary);
  return text + "\n`drover VERB --help` shows a verb's flags, and `drover config --help` every key.\n";
}

const Verb& find_verb(const std::string& name) {
  if (const auto* found = std::ranges::find(verbs, name, &Verb::name); found != verbs.end()) return *found;
  std::vector<std::string> names;
  std::ranges::transform(verbs, std::back_inserter(names), [](const Verb& verb) { return std::string(verb.name); });
  throw InputError({}, fmt::format("`{}` is not a verb", name.substr(0, name.find('='))),
                   fmt::format("Did you mean `{}`? `drover --help` lists them all", nearest_name(name, names)));
}

void check(const Arguments& arguments, const Verb& verb, const std::vector<std::string>& words) {
  const std::string usage = fmt::format("Write `drover {} {} [--key value]...`", verb.name, verb.target);
  if (arguments.target.empty() && !arguments.reference)
    throw InputError({}, fmt::format("{} is missing", verb.target), usage);
  if (!arguments.keys.empty() &&
      std::ranges::find(words, arguments.keys.front()) < std::ranges::find(words, arguments.target)) {
    throw InputError({}, fmt::format("{} must come before the flags that set keys", verb.target), usage);
  }
  if (!std::isfinite(arguments.temperature) || arguments.temperature < 0) {
    throw InputError({"--temperature"}, "the value is not a number of at least 0",
                     "Give 0 for greedy text, or such as 0.7");
  }
  for (const auto& [flag, count] : {std::pair{"--max-new-tokens", arguments.max_new_tokens},
                                    std::pair{"--debug-num-examples", arguments.debug_samples}}) {
    if (count < 1) throw InputError({flag}, "the value is below 1", "Raise it");
  }
}

void run_verb(const Verb& verb, const std::vector<std::string>& words) {
  Arguments arguments;
  CLI::App app(std::string(verb.summary), fmt::format("drover {}", verb.name));
  app.allow_extras();
  app.add_option(std::string(verb.target), arguments.target);
  verb.add_flags(app, arguments);
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help() << "\nAny key can follow as a flag, such as --learning-rate 1e-4.\n"
              << (verb.run == run_config ? "\n" + config_help() : "`drover config --help` lists the keys.\n");
    return;
  } catch (const CLI::ParseError& error) {
    throw InputError({}, error.what(), fmt::format("See `drover {} --help`", verb.name));
  }
  arguments.keys = app.remaining();
  check(arguments, verb, words);
  verb.run(arguments);
}

int run(const std::vector<std::string>& words) {
  if (words.empty()) {
    std::cerr << overview();
    return bad_input;
  }
  if (words.front() == "--help" || words.front() == "-h" || words.front() == "help") {
    std::cout << overview();
  } else if (words.front() == "--version") {
    std::cout << "drover " DROVER_VERSION "\n";
  } else {
    run_verb(find_verb(words.front()), {words.begin() + 1, words.end()});
  }
  if (!std::cout.flush()) throw RunError("Standard output cannot be written.");
  return 0;
}

}  // namespace
}  // namespace drover::cli

int main(int count, char** words) {
  try {
    return drover::cli::run({words + 1, words + count});
  } catch (const drover::InputError& error) {
    drover::log_error(error.what());
    return drover::cli::bad_input;
  } catch (const std::exception& error) {
    drover::log_error(error.what());
    return drover::cli::run_failed;
  }
}
