#include "cli/command_line.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <ranges>

#include "cli/advice.h"
#include "config/load.h"

namespace drover::cli {
namespace {

void add_overwrite(CLI::App& app, Arguments& arguments) {
  app.add_flag("--overwrite", arguments.overwrite, "Replace what an earlier run left in the output folder");
}

void add_json(CLI::App& app, Arguments& arguments) { app.add_flag("--json", arguments.json, "Print one JSON object"); }

void add_nproc(CLI::App& app, Arguments& arguments) {
  constexpr int64_t most = 4096;
  app.add_option("--nproc", arguments.nproc, "Start this many ranks on this machine")
      ->check(CLI::Range(int64_t{1}, most));
}

void add_train_flags(CLI::App& app, Arguments& arguments) {
  add_overwrite(app, arguments);
  app.add_flag("--json", arguments.json, "At the end, print one JSON object with the last metrics");
  app.add_option("--sweep", arguments.sweep, "Train once for each combination of this YAML file's lists of values")
      ->type_name("FILE");
}

void add_config_flags(CLI::App& app, Arguments& arguments) {
  add_json(app, arguments);
  app.add_flag("--reference", arguments.reference, "Print the reference of all keys, as Markdown");
}

void add_plan_flags(CLI::App& app, Arguments& arguments) {
  constexpr int64_t most = 1'000'000;
  add_json(app, arguments);
  app.add_option("--nproc", arguments.nproc, "Plan for this many ranks on each host")
      ->check(CLI::Range(int64_t{1}, most));
  app.add_option("--nnodes", arguments.nnodes, "Plan for this many hosts")->check(CLI::Range(int64_t{1}, most));
  app.add_option("--device", arguments.device, "Plan for this kind of device, which need not be here");
  app.add_option("--gpu", arguments.gpu, "Plan for this GPU, such as h100, a100-40gb or rtx4090")->type_name("NAME");
  app.add_option("--host-memory-limit,--host_memory_limit", arguments.host_memory_limit,
                 "The memory of each host. --memory-limit is that of each rank")
      ->type_name("SIZE");
}

void add_doctor_flags(CLI::App& app, Arguments& arguments) {
  add_json(app, arguments);
  app.add_option("--device", arguments.device,
                 "Check this kind of device. Unset: the GPUs, or the CPU if there are none");
}

void add_export_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("DIR", arguments.destination,
                 "The folder to write, or the file for GGUF. Without it, --push uploads an existing export");
  app.add_option("--format", arguments.format, "Unset: gguf for a name that ends in .gguf, and otherwise hf")
      ->check(CLI::IsMember({"hf", "gguf"}));
  app.add_option("--quantize", arguments.quantize, "The type of a GGUF file. Unset: q8_0")
      ->transform(CLI::IsMember({"f32", "f16", "bf16", "q8_0", "q4_k_m"}, CLI::ignore_case));
  app.add_option("--save-dtype,--save_dtype", arguments.save_dtype, "Unset: the dtype that the run would export")
      ->transform(CLI::Transformer({{"fp32", "float32"}, {"fp16", "float16"}, {"bf16", "bfloat16"}}).description(""))
      ->check(CLI::IsMember({"float32", "float16", "bfloat16"}));
  CLI::Option* push =
      app.add_option("--push", arguments.push, "Also upload it to this Hub repository")->type_name("REPO");
  app.add_flag("--public", arguments.is_public, "Make that repository public, if it is new")->needs(push);
  add_overwrite(app, arguments);
}

void add_preprocess_flags(CLI::App& app, Arguments& arguments) {
  CLI::Option* debug = app.add_flag("--debug", arguments.debug, "Show samples with their trained tokens marked");
  app.add_option("--debug-num-examples", arguments.debug_samples, "How many to show")
      ->capture_default_str()
      ->needs(debug);
  CLI::Option* dump =
      app.add_option("--dump", arguments.dump, "Write a JSON line for each training sample")->type_name("FILE");
  CLI::Option* shards = app.add_option("--shards", arguments.shards, "Write the data as llm.c token shards instead")
                            ->type_name("DIR")
                            ->excludes(dump, debug);
  app.add_option("--shard-tokens,--shard_tokens", arguments.shard_tokens, "The tokens in each shard")
      ->capture_default_str()
      ->check(CLI::Range(int64_t{2}, int64_t{INT32_MAX}))
      ->needs(shards);
  app.add_flag("--overwrite", arguments.overwrite, "Replace the shards in that folder")->needs(shards);
}

void add_generate_flags(CLI::App& app, Arguments& arguments) {
  CLI::Option* prompt =
      app.add_option("--prompt", arguments.prompt, "Without it or --input, each line of standard input is a prompt");
  CLI::Option* input =
      app.add_option("--input", arguments.input, "Answer each record of this file on its own, in batches")
          ->type_name("FILE")
          ->excludes(prompt);
  CLI::Option* output = app.add_option("--output", arguments.output, "Write those answers here. Unset: standard output")
                            ->type_name("FILE")
                            ->needs(input);
  app.add_flag("--overwrite", arguments.overwrite, "Replace that file")->needs(output);
  app.add_option("--field-prompt,--field_prompt", arguments.field_prompt,
                 "The field of those records that holds the prompt")
      ->type_name("NAME")
      ->needs(input);
  app.add_flag("--chat", arguments.chat,
               "Put prompts in the chat template. Lines of standard input are then one conversation");
  app.add_option("--system", arguments.system, "A system message. It implies --chat");
  app.add_option("--image", arguments.images,
                 "An image for the first turn. It implies --chat, and may be given several times")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->excludes(input);
  app.add_option("--temperature", arguments.temperature, "0 is greedy")->capture_default_str();
  app.add_option("--top-k,--top_k", arguments.top_k, "Sample from this many of the likeliest tokens")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--top-p,--top_p", arguments.top_p, "Sample from the likeliest tokens that add up to this probability")
      ->check(CLI::Range(0.0, 1.0) & CLI::PositiveNumber);
  app.add_option("--min-p,--min_p", arguments.min_p,
                 "Leave out tokens that are less likely than this share of the likeliest")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--max-new-tokens,--max_new_tokens", arguments.max_new_tokens,
                 "The maximum number of tokens to generate")
      ->capture_default_str();
}

void add_report_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("DIR", arguments.folders, "The output folders of the runs")->required();
  app.add_option("--output", arguments.output,
                 "Unset: report.html, in DIR for a single run, otherwise in the working directory")
      ->type_name("FILE");
}

void add_completion_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("SHELL", arguments.shell)->required()->check(CLI::IsMember({"bash", "zsh", "fish"}));
}

constexpr std::string_view generate_examples =
    "outputs/first --chat\nrun.yaml --prompt 'Once upon a time' --temperature 0.7 --seed 1\n"
    "outputs/first --input test.jsonl --output answers.jsonl";

constexpr auto verbs = std::to_array<Verb>({
    {"train", "CONFIG", "Train a model or an adapter", add_train_flags, run_train,
     "run.yaml\nrun.yaml --nproc 4 --learning-rate 1e-4\nrun.yaml --auto-resume-from-checkpoints\nrun.yaml --sweep "
     "sweep.yaml"},
    {"config", "CONFIG", "Check a config and print its resolved settings", add_config_flags, run_config,
     "run.yaml\nrun.yaml --json"},
    {"plan", "CONFIG", "Print the steps, memory and disk that a run needs", add_plan_flags, run_plan,
     "run.yaml\nrun.yaml --device cuda --nproc 8 --memory-limit 80GiB"},
    {"preprocess", "CONFIG", "Tokenize and cache the data, and report on it", add_preprocess_flags, run_preprocess,
     "run.yaml --debug\nrun.yaml --dump samples.jsonl"},
    {"evaluate", "CONFIG", "Print the loss and the scores on the evaluation data", add_json, run_evaluate,
     "run.yaml\noutputs/first"},
    {"generate", "MODEL_OR_CONFIG", "Continue a prompt, chat, or answer a file of prompts", add_generate_flags,
     run_generate, generate_examples},
    {"inference", "MODEL_OR_CONFIG", "The same as generate", add_generate_flags, run_generate, generate_examples},
    {"merge-lora", "CONFIG", "Write the model with its adapter merged in to output_dir/merged", add_overwrite,
     run_merge_lora, "run.yaml\noutputs/first"},
    {"export", "SOURCE", "Turn a run or a checkpoint into a Hugging Face folder, or a GGUF file", add_export_flags,
     run_export,
     "outputs/first/checkpoint-100 exported\noutputs/first model.gguf --format gguf --quantize q4_k_m\noutputs/first "
     "--push owner/name",
     false},
    {"report", "", "Write an HTML report for one or more runs", add_report_flags, run_report,
     "outputs/first\noutputs/first outputs/second --output both.html", false},
    {"doctor", "", "Report the devices and libraries, and check each device", add_doctor_flags, run_doctor,
     "--device cpu\n--nproc 8", false},
    {"completion", "", "Print the shell completion script", add_completion_flags, run_completion,
     "bash > ~/.local/share/bash-completion/completions/drover\nfish > ~/.config/fish/completions/drover.fish", false},
});

void describe(const Verb& verb, CLI::App& app, Arguments& arguments) {
  app.allow_extras(verb.takes_keys);
  if (!verb.target.empty()) app.add_option(std::string(verb.target), arguments.target);
  verb.add_flags(app, arguments);
  if (verb.runs_on_ranks()) add_nproc(app, arguments);
}

void print_help(const Verb& verb, const CLI::App& app) {
  std::cout << app.help() << "\nExamples:\n";
  for (const auto line : std::views::split(verb.examples, '\n'))
    std::cout << fmt::format("  drover {} {}\n", verb.name, std::string_view(line.begin(), line.end()));
  if (!verb.takes_keys) return;
  std::cout << "\nA run's output_dir in place of the config stands for that run's trained model.\nAny key can follow "
               "as a flag, such as --learning-rate 1e-4.\n"
            << (verb.run == run_config ? "\n" + config::config_help() : "`drover config --help` lists the keys.\n");
}

void check(const Arguments& arguments, const Verb& verb, const std::vector<std::string>& words) {
  const std::string usage = fmt::format("Write `drover {} {} [--key value]...`", verb.name, verb.target);
  refuse_mistaken_flags(verb, arguments.keys);
  if (arguments.target.empty() && !verb.target.empty() && !arguments.reference)
    throw InputError({}, fmt::format("{} is missing", verb.target), usage);
  if (!arguments.keys.empty() &&
      std::ranges::find(words, arguments.keys.front()) < std::ranges::find(words, arguments.target)) {
    throw InputError({}, fmt::format("{} must come before the flags that set keys", verb.target), usage);
  }
  if (!std::isfinite(arguments.temperature) || arguments.temperature < 0) {
    throw InputError({"--temperature"}, "the value is not a number of at least 0",
                     "Give 0 for greedy decoding, or a value such as 0.7");
  }
  if (verb.run == run_generate && arguments.nproc > 1 && !arguments.input)
    throw InputError({"--nproc"}, "several ranks answer only a file of prompts",
                     "Add --input FILE, or remove the flag");
  for (const auto& [flag, count] : {std::pair{"--max-new-tokens", arguments.max_new_tokens},
                                    std::pair{"--debug-num-examples", arguments.debug_samples}}) {
    if (count < 1) throw InputError({flag}, "the value is below 1", "Raise it");
  }
}

}  // namespace

std::span<const Verb> all_verbs() { return verbs; }

std::vector<std::string> flags_of(const Verb& verb) {
  Arguments arguments;
  CLI::App app;
  describe(verb, app, arguments);
  std::vector<std::string> names;
  for (const CLI::Option* option : app.get_options()) {
    if (!option->get_lnames().empty()) names.push_back(option->get_lnames().front());
  }
  return names;
}

std::string overview() {
  std::string text =
      "Drover trains language models.\n\nUsage: drover VERB CONFIG [--key value]...\n       drover --version\n\n";
  for (const Verb& verb : verbs) text += fmt::format("  {:<12}{}\n", verb.name, verb.summary);
  return text + "\n`drover VERB --help` shows a verb's flags, and `drover config --help` every key.\n";
}

const Verb& find_verb(const std::string& name) {
  if (const auto* found = std::ranges::find(verbs, name, &Verb::name); found != verbs.end()) return *found;
  throw unknown_verb(name);
}

std::optional<Arguments> parse(const Verb& verb, const std::vector<std::string>& words) {
  Arguments arguments;
  CLI::App app(std::string(verb.summary), fmt::format("drover {}", verb.name));
  describe(verb, app, arguments);
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    print_help(verb, app);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw InputError({}, error.what(), fmt::format("See `drover {} --help`", verb.name));
  }
  arguments.keys = app.remaining();
  check(arguments, verb, words);
  return arguments;
}

}  // namespace drover::cli
