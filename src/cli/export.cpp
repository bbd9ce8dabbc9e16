// drover export
#include "checkpoint/export.h"

#include <fmt/format.h>

#include "api/run_argument.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/checkpoint_folders.h"
#include "checkpoint/staging.h"
#include "cli/verbs.h"
#include "config/load.h"
#include "train/output_dir.h"
#include "train/output_lock.h"
#include "train/publish.h"

namespace drover::cli {
namespace {

// That of a run, or the merged model inside it.
void push_existing(hub::Upload& upload, const fs::path& folder, bool is_private) {
  api::require_one_result(folder);
  if (checkpoint::holds_adapter(folder)) {
    // Also an adapter that Drover could not run may be sent.
    const Json base = read_json_object(folder / "adapter_config.json").value("base_model_name_or_path", Json());
    log_info(fmt::format("Uploading the adapter {}, whose base model is {}", folder.string(),
                         base.is_string() ? base.get<std::string>() : "not recorded"));
  } else {
    log_info("Uploading the model " + folder.string());
  }
  const fs::path run = fs::exists(folder / checkpoint::settings_file_name) ? folder : folder / "..";
  const bool has_settings = fs::exists(run / checkpoint::settings_file_name);
  train::publish_export(
      upload, folder,
      has_settings ? config::config_to_json(config::load_config(run / checkpoint::settings_file_name, {}).config)
                   : "{}",
      has_settings ? run : folder, is_private);
}

// A run's result has the files of a checkpoint's export, and is already of the type to export.
checkpoint::Checkpoint open_result(const fs::path& run) {
  api::require_one_result(run);
  checkpoint::Checkpoint result{run};
  for (auto entry = fs::recursive_directory_iterator(run); entry != fs::end(entry); ++entry) {
    const fs::path name = entry->path().lexically_relative(run);
    if (!checkpoint::is_export_file(*name.begin())) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      result.files.push_back(name);
    }
  }
  result.manifest.settings =
      config::config_to_json(config::load_config(run / checkpoint::settings_file_name, {}).config);
  for (const auto& [name, tensor] : result.open_weights()) {
    if (!tensor.keeps_type) result.manifest.export_type = tensor.type.value_or(checkpoint::FloatType::float32);
  }
  return result;
}

void say_source(const checkpoint::Checkpoint& source) {
  if (source.holds_adapter()) {
    return log_info(fmt::format("Exporting the adapter {}, whose base model is {}", source.folder.string(),
                                checkpoint::read_adapter_config(source.folder).base_model));
  }
  log_info(fmt::format("Exporting the model {}, which was trained from {}", source.folder.string(),
                       Json::parse(source.manifest.settings).value("base_model", "")));
}

}  // namespace

void run_export(const Arguments& arguments) {
  const fs::path folder = arguments.destination;
  if (arguments.format.value_or(folder.extension() == ".gguf" ? "gguf" : "hf") == "gguf")
    return run_gguf_export(arguments);
  if (arguments.quantize)
    throw InputError({"--quantize"}, "only a GGUF file is quantised", "Add --format gguf, or use --save-dtype");
  std::optional<hub::Upload> upload;
  if (arguments.push) upload.emplace(*arguments.push, Place{"--push"});
  if (folder.empty()) {
    const fs::path source = arguments.target;
    if (upload && train::holds_weights(source) && !fs::exists(source / checkpoint::manifest_file_name))
      return push_existing(*upload, source, !arguments.is_public);
    throw InputError({}, "DIR is missing or empty", "Name the folder to write");
  }
  train::check_writable(folder, {});
  const train::OutputLock lock(folder, {});
  const bool is_run = api::holds_run(arguments.target);
  const checkpoint::Checkpoint checkpoint =
      is_run ? open_result(arguments.target) : checkpoint::open_named_checkpoint(arguments.target, {});
  if (std::error_code absent; is_run && fs::equivalent(arguments.target, folder, absent))
    throw InputError({}, fmt::format("the output folder {} is the run's own", folder.string()), "Choose another");
  if (std::error_code absent;
      checkpoint.holds_adapter() &&
      fs::equivalent(checkpoint::read_adapter_config(checkpoint.folder).base_model, folder, absent)) {
    throw InputError({}, fmt::format("the output folder {} is the base model's own", folder.string()),
                     "Choose another");
  }
  train::check_spares_others_files(folder, {});
  if (!arguments.overwrite) train::check_holds_no_run(folder, {});
  say_source(checkpoint);
  const checkpoint::Manifest& manifest = checkpoint.manifest;
  checkpoint::export_checkpoint(
      checkpoint, checkpoint::float_type_named(arguments.save_dtype.value_or("")).value_or(manifest.export_type),
      folder);
  log_info(fmt::format("Saved the {}{} to {}", checkpoint.holds_adapter() ? "adapter" : "model",
                       is_run ? "" : fmt::format(" of step {}", manifest.state.step), folder.string()));
  if (upload) train::publish_export(*upload, folder, manifest.settings, checkpoint.folder, !arguments.is_public);
}

}  // namespace drover::cli
