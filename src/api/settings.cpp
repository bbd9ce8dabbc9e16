#include "api/settings.h"

#include <fmt/format.h>

#include "api/process.h"
#include "api/run_argument.h"
#include "base/log.h"
#include "checkpoint/loading/adapter_config.h"
#include "checkpoint/staging.h"
#include "config/load.h"
#include "train/output_dir.h"

namespace drover::api {
namespace {

config::Config load_and_note(const std::optional<fs::path>& file, const std::vector<std::string>& flags) {
  config::LoadedConfig loaded = with_public_errors([&] {
    std::error_code absent;
    return file && fs::is_directory(*file, absent) ? load_run(*file, flags) : config::load_config(file, flags);
  });
  for (const std::string& note : loaded.notes) log_note(note);
  return std::move(loaded.config);
}

// An export has the run's template, but not its variables, the form of its records or the resizing of its images.
void write_prompts_as_run_did(const fs::path& folder, config::Config& config) {
  const config::Config run = config::load_config(folder / checkpoint::settings_file_name, {}).config;
  if (!config.is_set("chat_template_kwargs")) config.chat_template_kwargs = run.chat_template_kwargs;
  if (!config.is_set("datasets")) config.datasets = run.datasets;
  if (!config.is_set("image_size")) config.image_size = run.image_size;
  if (!config.is_set("image_resize_algorithm")) config.image_resize_algorithm = run.image_resize_algorithm;
  if (!config.is_set("max_image_pixels")) config.max_image_pixels = run.max_image_pixels;
}

void note_trained_result(const config::Config& config) {
  std::error_code missing;
  const bool is_start = config.lora_model_dir ? !is_flag(config, "lora_model_dir") && started_from_named_adapter(config)
                                              : !is_flag(config, "base_model");
  if (is_start && fs::is_regular_file(config.file, missing) && holds_run(config.output_dir) &&
      train::holds_weights(config.output_dir) &&
      !fs::equivalent(config.output_dir, config.lora_model_dir.value_or(config.base_model), missing)) {
    log_note(fmt::format("this is the model before training. For the trained one, give {} in place of {}",
                         config.output_dir, config.file));
  }
}

}  // namespace

Settings::Settings(config::Config config) : config_(std::make_shared<config::Config>(std::move(config))) {}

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
  if (is_folder) with_public_errors([&] { require_one_result(path); });
  std::vector<std::string> all = {"--base-model=" + model};
  if (checkpoint::holds_adapter(path)) {
    const checkpoint::AdapterConfig adapter = with_public_errors([&] { return checkpoint::read_adapter_config(path); });
    all = {"--lora-model-dir=" + model, "--base-model=" + adapter.base_model,
           "--revision-of-model=" + adapter.revision};
  }
  all.insert(all.end(), flags.begin(), flags.end());
  config::Config config = load_and_note(std::nullopt, all);
  if (is_folder && holds_run(path)) with_public_errors([&] { write_prompts_as_run_did(path, config); });
  return Settings(std::move(config));
}

std::string Settings::yaml() const { return config::config_to_yaml(*config_); }

std::string Settings::json() const { return config::config_to_json(*config_); }

config::Config for_inference(const Settings& settings) {
  config::Config config = settings.internals();
  note_trained_result(config);
  if (config.lora_model_dir) return config;
  if (config.adapter != config::AdapterKind::none && !config.partition_rules.empty()) {
    log_note("`partition_rules` is left out, since it is for the model with its adapter");
    config.partition_rules.clear();
  }
  config.adapter = config::AdapterKind::none;
  return config;
}

void leave_out_layout(config::Config& c) {
  for (const auto& [key, size] : {std::pair{"dp_replicate_size", &c.dp_replicate_size},
                                  {"dp_shard_size", &c.dp_shard_size},
                                  {"tensor_parallel_size", &c.tensor_parallel_size},
                                  {"context_parallel_size", &c.context_parallel_size},
                                  {"pipeline_parallel_size", &c.pipeline_parallel_size},
                                  {"virtual_pipeline_size", &c.virtual_pipeline_size},
                                  {"expert_parallel_size", &c.expert_parallel_size}}) {
    if (!is_flag(c, key)) size->reset();
  }
}

std::string describe_weights(const config::Config& config) {
  const bool has_revision = config.revision_of_model != config::Config().revision_of_model;
  const std::string base = config.base_model + (has_revision ? " at revision " + config.revision_of_model : "");
  if (config.lora_model_dir) return fmt::format("the adapter {} on the base model {}", *config.lora_model_dir, base);
  return fmt::format("the model {}{}", base, config.reinit_weights ? " with new weights" : "");
}

}  // namespace drover::api
