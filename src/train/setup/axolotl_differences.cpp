#include "train/setup/axolotl_differences.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <regex>
#include <set>

#include "base/log.h"
#include "base/words.h"
#include "config/keys.h"
#include "hub/environment.h"
#include "hub/repository.h"
#include "model/decoder.h"
#include "model/families/model_config.h"
#include "params/trainable.h"

namespace drover::train {
namespace {

void say(const config::Config& config, std::string_view key, std::string_view difference, std::string_view remedy) {
  const std::string place = config.place_of(key).str();
  log_note(fmt::format("{}{}{}. For Axolotl's result, {}.", place, place.empty() ? "" : ": ", difference, remedy));
}

bool saves_periodically(const config::Config& c) { return c.save_steps || c.saves_per_epoch; }

void note_main_differences(const config::Config& c) {
  if (c.optimizer == config::OptimizerKind::muon && !c.is_set("muon_scale")) {
    say(c, "optimizer",
        "Axolotl's `optimizer: muon` scales each update by 0.2 x sqrt(max(rows, columns)), so at a hidden size of 2048 "
        "its updates are 9 times as large as Drover's",
        "set `muon_scale: match_adamw`");
  }
  if (c.early_stopping_patience && c.has_evaluation_data() && !c.is_set("load_best_model_at_end")) {
    if (c.rl == config::RlKind::none) {
      say(c, "early_stopping_patience",
          "with `early_stopping_patience` Drover exports the last step, but Axolotl exports the best",
          "set `load_best_model_at_end: true`");
    } else {
      say(c, "early_stopping_patience", "Axolotl ignores `early_stopping_patience` when `rl` is set", "remove it");
    }
  }
  if ((saves_periodically(c) || c.save_strategy == config::SaveStrategy::best) && !c.is_set("save_total_limit")) {
    say(c,
        c.is_set("save_steps")        ? "save_steps"
        : c.is_set("saves_per_epoch") ? "saves_per_epoch"
                                      : "save_strategy",
        "Drover keeps every checkpoint, but Axolotl keeps only the last 4", "set `save_total_limit: 4`");
  }
}

// No config that was written for Drover has a reason to hold a key that is only noted.
bool was_written_for_axolotl(const config::Config& c) {
  config::Draft draft;
  const config::Table table = config::config_keys(draft);
  return std::ranges::any_of(c.places, [&](const auto& entry) {
    const config::Key* key = config::find_key(table, entry.first);
    return key != nullptr && key->stance == config::Key::Stance::noted && !entry.first.starts_with("x-") &&
           !entry.first.starts_with('_');
  });
}

bool axolotl_exports_best(const config::Config& c) {
  if (c.rl != config::RlKind::none || !saves_periodically(c) || !(c.eval_steps || c.evals_per_epoch)) return false;
  return !(c.save_steps >= 1 && c.eval_steps >= 1) ||
         static_cast<int64_t>(*c.save_steps) % static_cast<int64_t>(*c.eval_steps) == 0;
}

// These would be said of most configs.
void note_lesser_differences(const config::Config& c) {
  if (c.lr_scheduler != config::SchedulerKind::constant && !c.is_set("warmup_steps") && !c.is_set("warmup_ratio")) {
    constexpr int64_t percent = 3, most = 100;
    const int64_t steps = std::min(c.max_steps.value_or(0) * percent / 100, most);
    if (!c.max_steps || steps > 0) {
      say(c, "lr_scheduler", "Drover has no warm-up by default, but Axolotl warms up for 3% of the steps, up to 100",
          c.max_steps ? fmt::format("set `warmup_steps: {}`", std::max<int64_t>(steps, 2))
                      : "set `warmup_steps` to that number");
    }
  } else if (c.lr_scheduler != config::SchedulerKind::constant && c.warmup_steps == 1) {
    say(c, "warmup_steps", "Axolotl treats `warmup_steps: 1` as 2", "set `warmup_steps: 2`");
  }
  if (c.rl == config::RlKind::none && c.sample_packing && c.eval_sample_packing == false && !c.streams() &&
      !c.is_set("dataloader_drop_last")) {
    say(c, "eval_sample_packing", "with `eval_sample_packing: false`, Axolotl drops each epoch's short last batch",
        "set `dataloader_drop_last: true`");
  }
  if (c.load_best_model_at_end && c.has_evaluation_data() && !axolotl_exports_best(c)) {
    say(c, "load_best_model_at_end",
        "Axolotl ignores `load_best_model_at_end` when `rl` is set, or when `save_steps` is not a multiple of "
        "`eval_steps`",
        "remove it");
  }
  if (c.pretraining_dataset.size() > 1) {
    say(c, "pretraining_dataset", "Drover mixes all entries of `pretraining_dataset`, but Axolotl reads only the first",
        "remove the others");
  }
}

void note_differences_of_settings(const config::Config& config) {
  note_main_differences(config);
  if (was_written_for_axolotl(config)) note_lesser_differences(config);
}

bool makes_adapter(const config::Config& c) { return c.adapter == config::AdapterKind::lora && !c.lora_model_dir; }

// PEFT's `all-linear`, which also sets the key, does take the experts.
bool asks_for_linear_layers(const config::Config& c) {
  const bool is_all_linear = c.lora_target_modules.suffixes.empty() && !c.lora_target_modules.pattern &&
                             c.is_set("lora_target_modules") &&
                             c.place_of("lora_target_modules").str() == c.place_of("lora_target_linear").str();
  return makes_adapter(c) && c.lora_target_linear && !is_all_linear;
}

bool may_keep_tied(const config::Config& c) {
  return makes_adapter(c) && c.lora_modules_to_save.size() > 1 && !c.is_set("peft_ensure_weight_tying");
}

void say_head_stays_tied(const config::Config& config, std::string_view condition) {
  say(config, "lora_modules_to_save",
      fmt::format("{}the embedding and the head in `lora_modules_to_save` stay tied, but Axolotl unties them",
                  condition),
      "set `peft_ensure_weight_tying: false`");
}

// Axolotl gathers the names of the model's linear modules, and in transformers an expert's matrices are none.
void note_adapted_experts(const config::Config& config, const params::ParameterTable& table) {
  const auto name_of = [](const params::Parameter& parameter) {
    return parameter.module().substr(parameter.module().rfind('.') + 1);
  };
  std::set<std::string> names(config.lora_target_modules.suffixes.begin(), config.lora_target_modules.suffixes.end());
  for (const params::Parameter& parameter : table.parameters()) {
    if (parameter.is_block_linear() && !parameter.expert) names.insert(name_of(parameter));
  }
  int64_t ours = 0, theirs = 0;
  for (const params::Parameter& parameter : table.parameters()) {
    if (!parameter.is_block_linear()) continue;
    const int64_t weights =
        config.lora_r.value_or(params::LoraSettings().rank) * (parameter.shape[0] + parameter.shape[1]);
    ours += weights;
    if (names.contains(name_of(parameter))) theirs += weights;
  }
  if (ours == theirs) return;
  say(config, "lora_target_linear",
      fmt::format("`lora_target_linear` adapts the experts too, but in Axolotl only the attention layers: {} weights "
                  "against {}",
                  format_count(ours), format_count(theirs)),
      fmt::format("write `lora_target_modules: [{}]` in its place", fmt::join(names, ", ")));
}

void note_differences_of_model(const config::Config& config, const model::ModelSpec& model) {
  if (!makes_adapter(config)) return;
  const params::ParameterTable table = model::declare_parameters(model);
  if (asks_for_linear_layers(config)) note_adapted_experts(config, table);
  if (may_keep_tied(config) && params::lora_settings_from(config, table).keep_tied) say_head_stays_tied(config, "");
}

// All that is known of the model is its name.
void note_likely_differences(const config::Config& config) {
  const std::regex name_with_experts(R"(moe|mixtral|\d+x\d+b|-a\d[\d.]*b)", std::regex::icase);
  if (asks_for_linear_layers(config) && std::regex_search(config.base_model, name_with_experts)) {
    say(config, "lora_target_linear",
        "if the model has experts, `lora_target_linear` adapts them too, but in Axolotl only the attention layers",
        "write `lora_target_modules: [q_proj, k_proj, v_proj, o_proj]` in its place");
  }
  if (may_keep_tied(config) && std::ranges::count(config.lora_modules_to_save, model::ModuleNames().head) > 0)
    say_head_stays_tied(config, "if the model ties them, ");
}

std::optional<fs::path> folder_on_this_machine(const config::BaseModelConfig& config) {
  if (std::error_code absent; fs::is_directory(config.base_model, absent)) return config.base_model;
  if (!hub::is_repository_id(config.base_model) || !hub::is_revision(config.revision_of_model)) return std::nullopt;
  const hub::Cache cache(hub::read_environment().cache, config.base_model, hub::RepositoryKind::model);
  const std::optional<std::string> commit = cache.commit_of(config.revision_of_model);
  return commit ? std::optional(cache.snapshot(*commit)) : std::nullopt;
}

// Whether it could be read. Training says what is wrong with one that cannot.
bool note_differences_of_model_here(const config::Config& config) {
  try {
    const std::optional<fs::path> folder = folder_on_this_machine(config);
    if (!folder) return false;
    note_differences_of_model(config,
                              model::read_model_config(*folder, config.overrides_of_model_config.text, {}).spec);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

void note_differences_from_axolotl(const config::Config& config, const model::ModelSpec& model) {
  note_differences_of_settings(config);
  note_differences_of_model(config, model);
}

void note_differences_from_axolotl(const config::Config& config) {
  note_differences_of_settings(config);
  if ((asks_for_linear_layers(config) || may_keep_tied(config)) && !note_differences_of_model_here(config))
    note_likely_differences(config);
}

}  // namespace drover::train
