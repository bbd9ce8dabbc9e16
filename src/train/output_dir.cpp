#include "train/output_dir.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "base/disk.h"
#include "base/log.h"
#include "checkpoint/checkpoint_folders.h"
#include "checkpoint/staging.h"
#include "train/report/metrics.h"
#include "train/report/page.h"

namespace drover::train {
namespace {

constexpr std::array record_names = {checkpoint::settings_file_name, checkpoint::metrics_file_name,
                                     checkpoint::summary_file_name, checkpoint::report_file_name};

// The names in `folder` that a run writes, sorted.
std::vector<std::string> files_of_a_run(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    if (checkpoint::is_export_file(name) || name == checkpoint::metrics_file_name ||
        name == checkpoint::settings_file_name)
      names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

InputError refusal(const fs::path& folder, const Place& place, std::string_view problem,
                   std::string_view remedy = "Choose another") {
  return {place, fmt::format("the output folder {} {}", folder.string(), problem), remedy};
}

// The files and folders on this machine that the run reads, as far as the config names them.
std::vector<fs::path> inputs_of(const config::Config& config) {
  std::vector<fs::path> inputs;
  for (const auto* list :
       {&config.datasets, &config.test_datasets, &config.pretraining_dataset, &config.trl.ptx_datasets}) {
    for (const config::DatasetConfig& dataset : *list) {
      inputs.emplace_back(dataset.path);
      for (const std::string& file : dataset.data_files)
        inputs.push_back(fs::path(dataset.path) / dataset.data_dir.value_or("") / file);
    }
  }
  if (config.chat_template_jinja) inputs.emplace_back(*config.chat_template_jinja);
  if (fs::path(config.file).filename() != checkpoint::settings_file_name) inputs.emplace_back(config.file);
  return inputs;
}

InputError in_the_way(const fs::path& folder, const Place& place, const std::string& name) {
  return refusal(folder, place, fmt::format("holds {}, which no run of Drover wrote and this one would replace", name),
                 "Choose another, or move that file");
}

// These hold with --overwrite too, which is only for what a run wrote.
void check_spares_inputs(const config::Config& config, const fs::path& folder, const Place& place) {
  std::error_code absent;
  for (const config::RewardConfig& reward : config.trl.rewards) {
    if (reward.kind == config::RewardConfig::Kind::model && fs::equivalent(folder, reward.text, absent))
      throw refusal(folder, place, "is a reward model's own");
  }
  for (const auto& [key, other] : {std::pair{"lora_model_dir", config.lora_model_dir},
                                   {"tokenizer_config", config.tokenizer_config},
                                   {"value_model", config.trl.value_model},
                                   {"teacher_model", config.teacher_model}}) {
    if (other && fs::equivalent(folder, *other, absent))
      throw refusal(folder, place, fmt::format("is that of `{}`, which this run reads and would replace", key));
  }
  const std::vector<fs::path> inputs = inputs_of(config);
  const std::set<std::string> written = checkpoint::written_files(folder);
  const bool has_records_aside = fs::exists(folder / checkpoint::earlier_name(checkpoint::settings_file_name), absent);
  // Only a run's record tells its weights from anyone's. `merge-lora` keeps none.
  const auto has_manifest = [&](int64_t step) {
    return fs::exists(checkpoint::checkpoint_path(folder, step) / checkpoint::manifest_file_name, absent);
  };
  const bool may_hold_export = folder != config.output_dir || has_records_aside ||
                               std::ranges::any_of(written, checkpoint::is_record_file) ||
                               std::ranges::any_of(checkpoint::checkpoint_steps(folder), has_manifest);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    const std::string name = entry.path().filename();
    const auto waits_there = [&](const char* record) { return name == checkpoint::earlier_name(record); };
    if (!has_records_aside && std::ranges::any_of(record_names, waits_there)) throw in_the_way(folder, place, name);
    if (!checkpoint::is_record_file(name) && !checkpoint::is_export_file(name)) continue;
    if (std::ranges::any_of(inputs, [&](const fs::path& input) { return fs::equivalent(input, entry.path(), absent); }))
      throw refusal(folder, place, fmt::format("holds {}, which this run reads and would replace", name),
                    "Choose another, or rename that file");
    if (!written.contains(name) || !may_hold_export) throw in_the_way(folder, place, name);
  }
}

}  // namespace

void check_writable(const fs::path& folder, const Place& place) {
  const fs::path existing = nearest_existing(folder);
  std::error_code error;
  if (!fs::is_directory(existing, error)) {
    throw refusal(folder, place, fmt::format("cannot be made, since {} is not a folder", existing.string()));
  }
  if (::access(existing.c_str(), W_OK | X_OK) != 0) throw refusal(folder, place, "cannot be written");
  if (fs::exists(folder / checkpoint::manifest_file_name, error) &&
      fs::exists(folder / checkpoint::metrics_file_name, error) &&
      !fs::exists(folder / checkpoint::settings_file_name, error)) {
    throw refusal(folder, place, "is a checkpoint");
  }
}

void check_holds_no_run(const fs::path& folder, const Place& place) {
  if (const std::vector<int64_t> steps = checkpoint::checkpoint_steps(folder); !steps.empty()) {
    throw refusal(folder, place,
                  fmt::format("already holds {}", checkpoint::checkpoint_path("", steps.back()).string()),
                  "Choose another, resume that run with `train --auto-resume-from-checkpoints`, or pass --overwrite to "
                  "replace it");
  }
  if (const std::vector<std::string> earlier = files_of_a_run(folder); !earlier.empty()) {
    throw refusal(folder, place, fmt::format("already holds {}", earlier.front()),
                  "Choose another, or pass --overwrite to replace the earlier run");
  }
}

void check_spares_others_files(const fs::path& folder, const Place& place) {
  const std::set<std::string> written = checkpoint::written_files(folder);
  for (const std::string& name : files_of_a_run(folder)) {
    if (checkpoint::is_export_file(name) && !written.contains(name)) throw in_the_way(folder, place, name);
  }
}

void check_output_folder(const config::Config& config, const fs::path& folder) {
  const Place place = config.place_of("output_dir");
  check_writable(folder, place);
  std::error_code error;
  if (fs::equivalent(folder, config.base_model, error)) throw refusal(folder, place, "is the base model's own");
  check_spares_inputs(config, folder, place);
  for (const int64_t step : checkpoint::checkpoint_steps(folder)) {
    for (const std::string& start : {config.base_model, config.lora_model_dir.value_or("")}) {
      if (!fs::equivalent(checkpoint::checkpoint_path(folder, step), start, error)) continue;
      throw refusal(folder, place, fmt::format("holds {}, which this run starts from and could remove", start),
                    "Choose another, or resume from there with `resume_from_checkpoint`");
    }
  }
}

void set_earlier_records_aside(const fs::path& folder) {
  if (!holds_weights(folder)) return;
  for (const char* name : record_names) {
    // If one is aside already, the other is that of a run which never ended.
    if (fs::exists(folder / name) && !fs::exists(folder / checkpoint::earlier_name(name))) {
      fs::rename(folder / name, folder / checkpoint::earlier_name(name));
    }
  }
  log_note(fmt::format("until this run ends, the weights in {} are the earlier run's", folder.string()));
}

void remove_earlier_records(const fs::path& folder) {
  // The settings go last, since they mark the others as Drover's.
  for (const char* name : std::views::reverse(record_names)) fs::remove(folder / checkpoint::earlier_name(name));
}

bool holds_only_records(const fs::path& folder) {
  return checkpoint::checkpoint_steps(folder).empty() &&
         std::ranges::none_of(files_of_a_run(folder), checkpoint::is_export_file);
}

bool holds_weights(const fs::path& folder) {
  return std::ranges::any_of(files_of_a_run(folder),
                             [](const std::string& name) { return name.ends_with(".safetensors"); });
}

}  // namespace drover::train
