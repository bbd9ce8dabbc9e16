// drover export
#include "checkpoint/export.h"

#include <fmt/format.h>

#include "base/log.h"
#include "checkpoint/checkpoint_folders.h"
#include "cli/verbs.h"
#include "train/output_dir.h"
#include "train/output_lock.h"

namespace drover::cli {

void run_export(const Arguments& arguments) {
  const fs::path folder = arguments.destination;
  if (folder.empty()) throw InputError({}, "DIR is empty", "Name the folder to write");
  check_writable(folder, {});
  const OutputLock lock(folder, {});
  const Checkpoint checkpoint = open_named_checkpoint(arguments.target, {});
  if (std::error_code absent;
      checkpoint.holds_adapter() && fs::equivalent(read_adapter_config(checkpoint.folder).base_model, folder, absent)) {
    throw InputError({}, fmt::format("the output folder {} is the base model's own", folder.string()),
                     "Choose another");
  }
  if (!arguments.overwrite) check_holds_no_run(folder, {});
  const Manifest& manifest = checkpoint.manifest;
  export_checkpoint(checkpoint, float_type_named(arguments.save_dtype.value_or("")).value_or(manifest.export_type),
                    folder);
  log_info(fmt::format("Saved the {} of step {} to {}", checkpoint.holds_adapter() ? "adapter" : "model",
                       manifest.state.step, folder.string()));
}

}  // namespace drover::cli
