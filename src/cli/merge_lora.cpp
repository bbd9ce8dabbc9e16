// drover merge-lora
#include <drover/drover.h>
#include <fmt/format.h>

#include "base/log.h"
#include "checkpoint/export.h"
#include "checkpoint/initial_weights.h"
#include "checkpoint/staging.h"
#include "cli/verbs.h"
#include "config/load.h"
#include "ops/backend.h"
#include "train/output_dir.h"
#include "train/output_lock.h"

namespace drover::cli {
namespace {

// Whether the run in `output_dir` started from the config's `lora_model_dir`, by the settings that it recorded.
bool started_from_named_adapter(const Config& config) {
  std::error_code absent;
  const fs::path settings = fs::path(config.output_dir) / settings_file_name;
  if (!fs::exists(settings, absent)) return false;
  const std::optional<std::string> start = load_config(settings, {}).config.lora_model_dir;
  return start && (start == config.lora_model_dir || fs::equivalent(*start, *config.lora_model_dir, absent));
}

// The one that the config trained. Its `lora_model_dir` is meant only where that was not the run's start.
std::string adapter_to_merge(const Config& config) {
  const bool is_flag = config.place_of("lora_model_dir").file.starts_with("--");
  if (config.lora_model_dir && (is_flag || !started_from_named_adapter(config))) return *config.lora_model_dir;
  if (holds_adapter(config.output_dir)) return config.output_dir;
  throw InputError(
      config.place_of("output_dir"), fmt::format("{} holds no adapter to merge", config.output_dir),
      config.lora_model_dir
          ? "Finish its run, or name a checkpoint or the adapter that it started from with --lora-model-dir"
          : "Train one first, or give its folder with --lora-model-dir");
}

}  // namespace

void run_merge_lora(const Arguments& arguments) {
  Config config = api::Settings::load(arguments.target, arguments.keys).internals();
  const fs::path output_dir = config.output_dir;
  config.lora_model_dir = adapter_to_merge(config);
  const fs::path folder = output_dir / merged_folder_name;
  check_output_folder(config, folder);
  const OutputLock lock(folder, config.place_of("output_dir"));
  if (!arguments.overwrite) check_holds_no_run(folder, config.place_of("output_dir"));

  ops::apply_thread_count(config);
  Blueprint blueprint(config);
  const InitialWeights weights(blueprint.description(), blueprint.table(), blueprint.open_weights(), config.seed);
  const auto for_each_block = [&](ParameterId id, const BlockVisitor& visit) {
    for (const Piece& piece : pieces_of(blueprint.table(), id)) visit({piece.first_row, 0, weights.read_merged(piece)});
  };
  export_weights(blueprint, ExportKind::model, {for_each_block}, export_type(blueprint, weights.sources().base_type),
                 folder);
  log_info(fmt::format("Merged the adapter {} into {}", *config.lora_model_dir, config.base_model));
  log_info(fmt::format("Saved the merged model to {}", folder.string()));
}

}  // namespace drover::cli
