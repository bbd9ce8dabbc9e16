#include "api/settings.h"

#include <fmt/format.h>

#include "api/process.h"
#include "base/log.h"
#include "checkpoint/adapter_config.h"
#include "checkpoint/staging.h"
#include "config/load.h"
#include "train/output_dir.h"

namespace drover::api {
namespace {

Config load_and_note(const std::optional<fs::path>& file, const std::vector<std::string>& flags) {
  LoadedConfig loaded = with_public_errors([&] { return load_config(file, flags); });
  for (const std::string& note : loaded.notes) log_note(note);
  return std::move(loaded.config);
}

}  // namespace

Settings::Settings(Config config) : config_(std::make_shared<Config>(std::move(config))) {}

Settings Settings::load(const fs::path& file, const std::vector<std::string>& flags) {
  return Settings(load_and_note(file, flags));
}

Settings Settings::from_flags(const std::vector<std::string>& flags) {
  return Settings(load_and_note(std::nullopt, flags));
}

Settings Settings::for_model(const std::string& model, const std::vector<std::string>& flags) {
  const fs::path path = model;
  std::error_code missing;
  const bool is_folder = fs::is_directory(path, missing);
  if (!is_folder && (fs::exists(path, missing) || path.extension() == ".yaml" || path.extension() == ".yml"))
    return load(path, flags);
  std::vector<std::string> all = {"--base-model=" + model};
  if (holds_adapter(path)) {
    const AdapterConfig adapter = with_public_errors([&] { return read_adapter_config(path); });
    all = {"--lora-model-dir=" + model, "--base-model=" + adapter.base_model,
           "--revision-of-model=" + adapter.revision};
  }
  all.insert(all.end(), flags.begin(), flags.end());
  return from_flags(all);
}

std::string Settings::yaml() const { return config_to_yaml(*config_); }

std::string Settings::json() const { return config_to_json(*config_); }

Config for_inference(const Settings& settings) {
  Config config = settings.internals();
  if (config.lora_model_dir) return config;
  std::error_code missing;
  if (fs::is_regular_file(config.file, missing) && holds_weights(config.output_dir) &&
      !fs::equivalent(config.output_dir, config.base_model, missing)) {
    log_note(fmt::format("this is the model before training. For the trained one, add {} {}",
                         config.adapter == AdapterKind::lora ? "--lora-model-dir"
                         : config.reinit_weights             ? "--no-reinit-weights --base-model"
                                                             : "--base-model",
                         config.output_dir));
  }
  if (config.adapter != AdapterKind::none && !config.partition_rules.empty()) {
    log_note("`partition_rules` is left out, since it is for the model with its adapter");
    config.partition_rules.clear();
  }
  config.adapter = AdapterKind::none;
  return config;
}

}  // namespace drover::api
