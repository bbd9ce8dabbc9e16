// drover export
#include "checkpoint/export.h"

#include <fmt/format.h>

#include "base/log.h"
#include "checkpoint/checkpoint_folders.h"
#include "cli/verbs.h"
#include "config/load.h"
#include "train/output_dir.h"
#include "train/output_lock.h"
#include "train/publish.h"

namespace drover::cli {
namespace {

// That of a run, or the merged model inside it.
void push_existing(hub::Upload& upload, const fs::path& folder, bool is_private) {
  const fs::path run = fs::exists(folder / settings_file_name) ? folder : folder / "..";
  const bool has_settings = fs::exists(run / settings_file_name);
  publish_export(upload, folder, has_settings ? config_to_json(load_config(run / settings_file_name, {}).config) : "{}",
                 has_settings ? run : folder, is_private);
}

}  // namespace

void run_export(const Arguments& arguments) {
  const fs::path folder = arguments.destination;
  std::optional<hub::Upload> upload;
  if (arguments.push) upload.emplace(*arguments.push, Place{"--push"});
  if (folder.empty()) {
    const fs::path source = arguments.target;
    if (upload && holds_weights(source) && !fs::exists(source / manifest_file_name))
      return push_existing(*upload, source, !arguments.is_public);
    throw InputError({}, "DIR is missing or empty", "Name the folder to write");
  }
  check_writable(folder, {});
  const OutputLock lock(folder, {});
  const Checkpoint checkpoint = open_named_checkpoint(arguments.target, {});
  if (std::error_code absent;
      checkpoint.holds_adapter() && fs::equivalent(read_adapter_config(checkpoint.folder).base_model, folder, absent)) {
    throw InputError({}, fmt::format("the output folder {} is the base model's own", folder.string()),
                     "Choose another");
  }
  check_spares_others_files(folder, {});
  if (!arguments.overwrite) check_holds_no_run(folder, {});
  const Manifest& manifest = checkpoint.manifest;
  export_checkpoint(checkpoint, float_type_named(arguments.save_dtype.value_or("")).value_or(manifest.export_type),
                    folder);
  log_info(fmt::format("Saved the {} of step {} to {}", checkpoint.holds_adapter() ? "adapter" : "model",
                       manifest.state.step, folder.string()));
  if (upload) publish_export(*upload, folder, manifest.settings, checkpoint.folder, !arguments.is_public);
}

}  // namespace drover::cli
