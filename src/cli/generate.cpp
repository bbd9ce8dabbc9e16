// drover generate
#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

#include "base/log.h"
#include "cli/settings.h"
#include "cli/verbs.h"
#include "generate/dialogue.h"
#include "run/loaded_model.h"

namespace drover::cli {
namespace {

// The target is a config file, an adapter's folder, or a model's folder or Hub id.
Config settings_for(const Arguments& arguments) {
  const fs::path target = arguments.target;
  std::error_code missing;
  const bool is_folder = fs::is_directory(target, missing);
  if (!is_folder && (fs::exists(target, missing) || target.extension() == ".yaml" || target.extension() == ".yml")) {
    return load_inference_settings(target, arguments.keys);
  }
  std::vector<std::string> keys = {"--base-model=" + arguments.target};
  if (is_folder && fs::exists(target / "adapter_config.json")) {
    const AdapterConfig adapter = read_adapter_config(target);
    keys = {"--lora-model-dir=" + arguments.target, "--base-model=" + adapter.base_model,
            "--revision-of-model=" + adapter.revision};
  }
  keys.insert(keys.end(), arguments.keys.begin(), arguments.keys.end());
  return load_inference_settings(std::nullopt, keys);
}

void print_reply(Dialogue& dialogue, const LoadedModel& model) {
  const bool finished =
      dialogue.reply(model.engine(), model.share(), [](std::string_view text) { std::cout << text << std::flush; });
  std::cout << '\n' << std::flush;
  if (!finished) log_note("the text is cut off at --max-new-tokens, or at the model's last position");
}

void converse(Dialogue& dialogue, const LoadedModel& model) {
  const bool on_terminal = ::isatty(STDIN_FILENO) == 1;
  if (on_terminal) log_info("Each line is a prompt. Ctrl-D ends.");
  std::string line;
  for (int64_t number = 1;; ++number) {
    if (on_terminal) std::cerr << "> ";
    if (!std::getline(std::cin, line)) return;
    if (line.ends_with('\r')) line.pop_back();
    if (line.empty()) continue;
    dialogue.ask(line, {"standard input", number});
    print_reply(dialogue, model);
  }
}

}  // namespace

void run_generate(const Arguments& arguments) {
  const Config config = settings_for(arguments);
  if (config.reward_model) {
    throw InputError(config.place_of("reward_model"), "a reward model gives scores and no text",
                     "Use `drover evaluate`, or generate with a language model");
  }
  Blueprint blueprint(config);
  if (blueprint.codec() == nullptr) {
    throw InputError({config.base_model}, "the model has no tokenizer", "Give one with --tokenizer-config");
  }
  Dialogue dialogue(blueprint.description(), *blueprint.codec(), arguments.chat,
                    {arguments.max_new_tokens, {arguments.temperature}, blueprint.stop_tokens()}, config.seed);
  if (arguments.prompt) dialogue.ask(*arguments.prompt, {"--prompt"});

  if (config.memory_limit || config.offload_params == Toggle::on) {
    log_note("generation keeps the whole model in memory, whatever `memory_limit` and `offload_params` say");
  }
  LoadedModel model(blueprint, *arguments.job, LoadedModel::Use::inference);
  model.load();
  (arguments.prompt ? print_reply : converse)(dialogue, model);
}

}  // namespace drover::cli
