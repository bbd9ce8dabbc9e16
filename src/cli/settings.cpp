#include "cli/settings.h"

#include <fmt/format.h>

#include "base/log.h"
#include "config/load.h"
#include "train/output_dir.h"

namespace drover::cli {

Config load_settings(const std::optional<fs::path>& file, const std::vector<std::string>& keys) {
  LoadedConfig loaded = load_config(file, keys);
  for (const std::string& note : loaded.notes) log_note(note);
  return std::move(loaded.config);
}

Config load_inference_settings(const std::optional<fs::path>& file, const std::vector<std::string>& keys) {
  Config config = load_settings(file, keys);
  if (config.lora_model_dir) return config;
  std::error_code missing;
  if (file && holds_weights(config.output_dir) && !fs::equivalent(config.output_dir, config.base_model, missing)) {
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

}  // namespace drover::cli
