#include "train/report/model_card.h"

#include <fmt/format.h>

#include <set>

#include "base/json.h"
#include "hub/repository.h"
#include "train/report/metrics.h"

namespace drover::train {
namespace {

// A data file's name can look like an id.
bool is_on_the_hub(const std::string& name) {
  std::error_code absent;
  const std::set<std::string> data_endings = {".json",    ".jsonl", ".csv", ".tsv", ".txt",
                                              ".parquet", ".arrow", ".gz",  ".zst", ".bin"};
  return hub::is_repository_id(name) && name.find('/') != std::string::npos && !fs::exists(name, absent) &&
         !data_endings.contains(fs::path(name).extension());
}

}  // namespace

std::string model_card(const std::string& settings, const fs::path& run_folder, bool is_adapter) {
  const Json config = Json::parse(settings);
  const std::string base = config.value("base_model", "");
  const bool names_base = is_on_the_hub(base) && !config.value("reinit_weights", false);
  std::string card =
      fmt::format("---\nlibrary_name: {}\npipeline_tag: {}\ntags: [drover]\n", is_adapter ? "peft" : "transformers",
                  config.value("reward_model", false)           ? "text-classification"
                  : config.value("process_reward_model", false) ? "token-classification"
                                                                : "text-generation");
  if (names_base) card += fmt::format("base_model: {}\n", json_line(base));
  std::set<std::string> datasets;
  for (const char* list : {"datasets", "pretraining_dataset"}) {
    for (const Json& dataset : config.value(list, Json::array())) {
      if (is_on_the_hub(dataset.at("path"))) datasets.insert(dataset.at("path").get<std::string>());
    }
  }
  if (!datasets.empty()) card += fmt::format("datasets: {}\n", json_line(datasets));

  card += fmt::format("---\n\n{} trained with Drover{}.\n\n| Setting or result | Value |\n|---|---|\n",
                      is_adapter ? "A LoRA adapter" : "A model", names_base ? fmt::format(" from `{}`", base) : "");
  const auto add_row = [&](const Json& from, const char* key) {
    if (from.contains(key))
      card +=
          fmt::format("| `{}` | {} |\n", key, from[key].is_string() ? from[key].get<std::string>() : from[key].dump());
  };
  for (const char* key : {"rl", "optimizer", "learning_rate", "lr_scheduler", "global_batch_size", "sequence_len",
                          "lora_r", "lora_alpha", "seed"})
    add_row(config, key);
  Json last = Json::object();
  const bool takes_best = config.value("load_best_model_at_end", false) && !fs::exists(run_folder / "manifest.json");
  std::optional<Json> best;
  for_each_step_line(run_folder / checkpoint::metrics_file_name, [&](const Json& line) {
    last.update(line);
    const Json loss = line.value("eval_loss", Json());
    if (takes_best && loss.is_number() && (!best || loss < best->at("eval_loss"))) best = last;
  });
  if (best) last = *best;
  for (const char* key : {"step", "loss", "eval_loss"}) {
    if (last.value(key, Json()).is_number()) add_row(last, key);
  }
  return card;
}

}  // namespace drover::train
