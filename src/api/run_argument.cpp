#include "api/run_argument.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "checkpoint/checkpoint_folders.h"
#include "checkpoint/loading/adapter_config.h"
#include "checkpoint/staging.h"
#include "config/flags.h"
#include "train/output_dir.h"

namespace drover::api {
namespace {

constexpr const char* earlier_settings_file_name = "drover.earlier.yaml";

bool is_there(const fs::path& path) {
  std::error_code absent;
  return fs::exists(path, absent);
}

bool is_same(const fs::path& one, const fs::path& other) {
  std::error_code absent;
  return fs::equivalent(one, other, absent);
}

bool holds_model(const fs::path& folder) {
  return is_there(folder / "model.safetensors") || is_there(folder / "model.safetensors.index.json");
}

void refuse_folder_of_results(const fs::path& folder) {
  std::vector<std::string> inside;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    if (holds_run(entry) || checkpoint::holds_adapter(entry) || holds_model(entry)) inside.push_back(entry.path());
  }
  if (inside.empty()) return;
  std::ranges::sort(inside);
  constexpr size_t most_listed = 8;
  const bool lists_all = inside.size() <= most_listed;
  if (!lists_all) inside.resize(most_listed);
  throw InputError({folder.string()}, "is neither a run nor a model, but holds some",
                   fmt::format("Name one of them: {}{}", fmt::join(inside, ", "), lists_all ? "" : " and others"));
}

InputError not_ended(const fs::path& folder) {
  const std::string settings = folder / checkpoint::settings_file_name;
  std::vector<int64_t> steps = checkpoint::checkpoint_steps(folder);
  std::erase_if(steps, [&](int64_t step) { return checkpoint::has_mark(folder, step, checkpoint::Mark::abandoned); });
  const bool has_earlier = is_there(folder / earlier_settings_file_name) && train::holds_weights(folder);
  std::string remedy = fmt::format("Finish it with `drover train {} --auto-resume-from-checkpoints{}`", folder.string(),
                                   has_earlier && steps.empty() ? " --overwrite" : "");
  if (!steps.empty())
    remedy += fmt::format(". Its newest checkpoint is {}", checkpoint::checkpoint_path(folder, steps.back()).string());
  remedy += fmt::format(". Its settings are in {}", settings);
  if (has_earlier) {
    remedy += fmt::format(". For the earlier weights, give a config with {} {}",
                          checkpoint::holds_adapter(folder) ? "--lora-model-dir" : "--base-model", folder.string());
  }
  return {{folder.string()},
          has_earlier ? "holds a run that has not ended, and the weights of an earlier one"
                      : "holds a run that has not ended, and so no result",
          remedy};
}

// The working folder of the run, where its `output_dir` tells it and it is not this one.
std::optional<fs::path> working_folder_of(const fs::path& folder, const config::Config& recorded) {
  fs::path origin = fs::absolute(folder).lexically_normal();
  if (!origin.has_filename()) origin = origin.parent_path();
  for (const fs::path& step : fs::path(recorded.output_dir).lexically_normal()) {
    if (!step.empty() && step != ".") origin = origin.parent_path();
  }
  const bool is_told = fs::path(recorded.output_dir).is_relative() && is_same(origin / recorded.output_dir, folder);
  return is_told && !is_same(origin, ".") ? std::optional(origin) : std::nullopt;
}

// Lets the run's relative paths lead where they did. Those in `flags` start here.
void rebase_paths(const fs::path& origin, const std::vector<std::string>& flags, config::Config& c) {
  const auto rebase = [&](std::string& path) {
    const auto gives_it = [&](const std::string& word) { return word == path || word.ends_with("=" + path); };
    const size_t wildcard = path.find_first_of("*?[");
    const fs::path fixed =
        wildcard == std::string::npos ? fs::path(path) : fs::path(path.substr(0, wildcard)).parent_path();
    if (is_there(origin / fixed) && std::ranges::none_of(flags, gives_it)) path = origin / path;
  };
  rebase(c.base_model);
  for (auto* path : {&c.tokenizer_config, &c.dataset_prepared_path, &c.lora_model_dir, &c.trl.value_model,
                     &c.teacher_model, &c.trl.tool_folder}) {
    if (*path) rebase(**path);
  }
  if (c.chat_template_jinja && c.chat_template_jinja->find('{') == std::string::npos) rebase(*c.chat_template_jinja);
  for (auto* rewards : {&c.trl.rewards, &c.eval_metrics}) {
    for (config::RewardConfig& reward : *rewards) {
      if (reward.kind == config::RewardConfig::Kind::model) rebase(reward.text);
      if (reward.folder) rebase(*reward.folder);
      for (std::string& word : reward.command) {
        if (std::error_code absent; fs::is_regular_file(origin / word, absent)) rebase(word);
      }
    }
  }
  for (auto* datasets : {&c.datasets, &c.pretraining_dataset, &c.test_datasets, &c.trl.ptx_datasets}) {
    for (config::DatasetConfig& dataset : *datasets) {
      rebase(dataset.path);
      if (is_there(dataset.path)) continue;  // The others then start there.
      if (dataset.data_dir) {
        rebase(*dataset.data_dir);
      } else {
        std::ranges::for_each(dataset.data_files, rebase);
      }
    }
  }
}

using KeyValues = std::vector<std::pair<std::string, std::string>>;

// An empty value unsets a key. The result holds its own tokenizer, and a model its own config.json.
KeyValues keys_for_result(const fs::path& folder, const config::Config& recorded) {
  require_one_result(folder);
  if (checkpoint::holds_adapter(folder) != (recorded.adapter != config::AdapterKind::none)) {
    throw InputError({folder.string()},
                     checkpoint::holds_adapter(folder)
                         ? "holds an adapter, and the settings of a run that trained none"
                         : "holds a whole model, and the settings of a run that trained an adapter",
                     "Give a config, and name the folder in `base_model` or `lora_model_dir`");
  }
  KeyValues keys = {{"tokenizer_config", ""}};
  if (is_there(folder / "chat_template.jinja") && recorded.chat_template_jinja)
    keys.emplace_back("chat_template_jinja", "");
  if (checkpoint::holds_adapter(folder)) {
    keys.insert(keys.end(),
                {{"lora_model_dir", folder}, {"base_model", checkpoint::read_adapter_config(folder).base_model}});
  } else {
    keys.insert(keys.end(), {{"base_model", folder}, {"revision_of_model", ""}, {"overrides_of_model_config", ""}});
  }
  return keys;
}

}  // namespace

bool holds_run(const fs::path& folder) { return is_there(folder / checkpoint::settings_file_name); }

void require_one_result(const fs::path& folder) {
  if (checkpoint::holds_adapter(folder) && holds_model(folder)) {
    throw InputError({folder.string()}, "holds both an adapter and a whole model",
                     "Move one of them to another folder, or give a config that names this one in `lora_model_dir` or "
                     "`base_model`");
  }
  if (holds_run(folder) && (!train::holds_weights(folder) || is_there(folder / earlier_settings_file_name)))
    throw not_ended(folder);
  if (!checkpoint::holds_adapter(folder) && !is_there(folder / "config.json")) refuse_folder_of_results(folder);
}

config::LoadedConfig load_run(const fs::path& folder, const std::vector<std::string>& flags) {
  if (!holds_run(folder)) {
    require_one_result(folder);
    const bool is_adapter = checkpoint::holds_adapter(folder);
    throw InputError({folder.string()},
                     fmt::format("is a folder, but not a run's: it has no {}", checkpoint::settings_file_name),
                     is_adapter || holds_model(folder)
                         ? fmt::format("Give a config or a run's `output_dir`, and add {} {}",
                                       is_adapter ? "--lora-model-dir" : "--base-model", folder.string())
                         : "Give a config file, or a run's `output_dir`");
  }
  const fs::path file = folder / checkpoint::settings_file_name;
  const config::Config recorded = config::load_config(file, {}).config;
  const auto is_given = [&](std::string_view key) { return config::flags_set(flags, key); };
  const bool resumes =
      is_given("resume_from_checkpoint") || (is_given("auto_resume_from_checkpoints") && !is_given("output_dir"));

  KeyValues keys = {{"output_dir", folder}};
  if (!resumes) {
    // A further run must not add to this one's repository and charts.
    keys.insert(keys.end(),
                {{"hub_model_id", ""}, {"hub_private_repo", ""}, {"wandb_run_id", ""}, {"reinit_weights", ""}});
    if (!is_given(recorded.adapter == config::AdapterKind::none ? "base_model" : "lora_model_dir"))
      std::ranges::move(keys_for_result(folder, recorded), std::back_inserter(keys));
  }
  // What the run recorded must not get in the way of other held-out data or metrics.
  if (!resumes && is_given("test_datasets")) keys.emplace_back("val_set_size", "");
  if (!resumes && is_given("eval_metrics"))
    keys.insert(keys.end(), {{"metric_for_best_model", ""}, {"greater_is_better", ""}});
  std::erase_if(keys, [&](const auto& key) { return is_given(key.first); });
  std::vector<std::string> all;
  all.reserve(keys.size() + flags.size());
  for (const auto& [key, value] : keys) all.push_back(fmt::format("--{}={}", key, value));
  all.insert(all.end(), flags.begin(), flags.end());

  config::LoadedConfig loaded = config::load_config(file, all);
  config::Config& config = loaded.config;
  for (const auto& [key, value] : keys) {
    if (!value.empty()) config.places[key] = {folder.string()};
  }
  if (const std::optional<fs::path> origin = working_folder_of(folder, recorded)) rebase_paths(*origin, all, config);
  if (!resumes) config.file = folder;
  return loaded;
}

bool starts_from_result(const config::Config& config) { return !config.file.empty() && holds_run(config.file); }

config::Config at_start_of_run(config::Config config) {
  config::Config start = config::load_config(fs::path(config.file) / checkpoint::settings_file_name, {}).config;
  if (const std::optional<fs::path> origin = working_folder_of(config.file, start)) rebase_paths(*origin, {}, start);
  if (start.lora_model_dir && is_same(*start.lora_model_dir, config.file)) {
    throw InputError({config.file}, "the run replaced the adapter that it started from, which was its reference",
                     "Give its config, which compares the adapter with its base");
  }
  if (start.adapter == config::AdapterKind::none) {
    config.base_model = start.base_model;
    config.revision_of_model = start.revision_of_model;
    config.overrides_of_model_config = start.overrides_of_model_config;
    config.reinit_weights = start.reinit_weights;
  }
  config.adapter = start.adapter;
  config.lora_model_dir = start.lora_model_dir;
  config.tokenizer_config = start.tokenizer_config;
  return config;
}

bool started_from_named_adapter(const config::Config& config) {
  if (!config.lora_model_dir || !holds_run(config.output_dir)) return false;
  const std::optional<std::string> start =
      config::load_config(fs::path(config.output_dir) / checkpoint::settings_file_name, {}).config.lora_model_dir;
  return start && (start == config.lora_model_dir || is_same(*start, *config.lora_model_dir));
}

bool is_flag(const config::Config& config, std::string_view key) { return config.place_of(key).file.starts_with("--"); }

}  // namespace drover::api
