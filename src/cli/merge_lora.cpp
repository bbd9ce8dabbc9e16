// drover merge-lora
#include <drover/drover.h>
#include <fmt/format.h>

#include "api/run_argument.h"
#include "backend/backend.h"
#include "base/log.h"
#include "checkpoint/export.h"
#include "checkpoint/loading/initial_weights.h"
#include "checkpoint/staging.h"
#include "cli/verbs.h"
#include "train/output_dir.h"
#include "train/output_lock.h"

namespace drover::cli {
namespace {

// The one that the config trained. Its `lora_model_dir` is meant only where that was not the run's start.
std::string adapter_to_merge(const config::Config& config) {
  if (config.lora_model_dir && api::is_flag(config, "lora_model_dir")) return *config.lora_model_dir;
  if (config.lora_model_dir && !api::started_from_named_adapter(config)) {
    if (!config.training_datasets().empty() && !api::holds_run(config.output_dir)) {
      log_warning(
          fmt::format("{} holds no run, so this merges {}, which the config's training would start from. For a "
                      "trained result, give its folder in place of the config.",
                      config.output_dir, *config.lora_model_dir));
    }
    return *config.lora_model_dir;
  }
  if (checkpoint::holds_adapter(config.output_dir)) {
    api::require_one_result(config.output_dir);
    return config.output_dir;
  }
  if (train::holds_weights(config.output_dir) && config.adapter == config::AdapterKind::none) {
    throw InputError(config.place_of("output_dir"), fmt::format("{} holds no adapter to merge", config.output_dir),
                     "Use it as it is: it is a whole model");
  }
  throw InputError(
      config.place_of("output_dir"), fmt::format("{} holds no adapter to merge", config.output_dir),
      config.lora_model_dir
          ? "Finish its run, or name a checkpoint or the adapter that it started from with --lora-model-dir"
          : "Train one first, or give its folder with --lora-model-dir");
}

}  // namespace

void run_merge_lora(const Arguments& arguments) {
  config::Config config = api::Settings::load(arguments.target, arguments.keys).internals();
  const fs::path output_dir = config.output_dir;
  config.lora_model_dir = adapter_to_merge(config);
  const fs::path folder = output_dir / train::merged_folder_name;
  train::check_output_folder(config, folder);
  const train::OutputLock lock(folder, config.place_of("output_dir"));
  if (!arguments.overwrite) train::check_holds_no_run(folder, config.place_of("output_dir"));

  backend::apply_thread_count(config);
  checkpoint::ModelSource source(config);
  const checkpoint::InitialWeights weights(source.spec(), source.table(), source.open_weights(), config.seed);
  const auto for_each_block = [&](params::ParameterId id, const checkpoint::BlockVisitor& visit) {
    for (const params::Chunk& chunk : params::chunks_of(source.table(), id))
      visit({chunk.first_row, 0, weights.read_merged(chunk)});
  };
  checkpoint::export_weights(source, checkpoint::ExportKind::model, {for_each_block},
                             checkpoint::export_type(source, weights.sources().base_type), folder);
  log_info(fmt::format("Merged the adapter {} into {}", *config.lora_model_dir, config.base_model));
  log_info(fmt::format("Saved the merged model to {}", folder.string()));
}

}  // namespace drover::cli
