// drover merge-lora
#include <drover/drover.h>
#include <fmt/format.h>

#include "base/log.h"
#include "checkpoint/export.h"
#include "checkpoint/initial_weights.h"
#include "checkpoint/staging.h"
#include "cli/verbs.h"
#include "ops/backend.h"
#include "train/output_dir.h"
#include "train/output_lock.h"

namespace drover::cli {

void run_merge_lora(const Arguments& arguments) {
  Config config = api::Settings::load(arguments.target, arguments.keys).internals();
  const fs::path output_dir = config.output_dir;
  if (!config.lora_model_dir) {
    if (!holds_adapter(output_dir)) {
      throw InputError(config.place_of("output_dir"), fmt::format("{} holds no adapter to merge", config.output_dir),
                       "Train one first, or give its folder with --lora-model-dir");
    }
    config.lora_model_dir = config.output_dir;
  }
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
  log_info(fmt::format("Saved the merged model to {}", folder.string()));
}

}  // namespace drover::cli
