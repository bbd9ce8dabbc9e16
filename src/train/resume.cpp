#include "train/resume.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/digest.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/checkpoint_folders.h"
#include "config/load.h"
#include "data/files/dataset_reader.h"

namespace drover {
namespace {

constexpr const char* evaluation_part = "evaluation_data";
constexpr const char* objective_part = "objective";

// The parts that a resume must not change, as messages name them.
constexpr auto fixed_parts = std::to_array<std::pair<const char*, const char*>>({
    {"model_config", "the model's config"},
    {"trained_parameters", "the set of trained parameters, or the adapter's shape"},
    {frozen_weights_part, "the base model's weights"},
    {reference_part, "the reference model"},
    {value_model_part, "the value model"},
    {mixed_in_part, "the data of `ptx_datasets`"},
    {objective_part, "the objective"},
    {"optimizer", "the optimizer"},
    {"tokenizer", "the tokenizer"},
    {"chat_template", "the chat template"},
});
constexpr const char* order_part = "row_order";

std::string template_fingerprint(const Blueprint& blueprint) {
  if (blueprint.codec() == nullptr || !blueprint.codec()->chat) return "";
  const TemplateSource& source = blueprint.codec()->chat->source();
  return Digest().add_field(source.text).add_field(source.tool_use_text.value_or("")).hex();
}

std::string objective_name(const Config& config) {
  if (config.scores_text()) return config.reward_model ? "reward model" : "process reward model";
  return std::array{
      "language model", "dpo", "ipo", "simpo", "orpo", "kto", "grpo", "ppo"}[static_cast<size_t>(config.rl)];
}

// LISA's draws say how many updates each block's moments have had.
std::string optimizer_name(const Config& config) {
  std::string name = std::array{"adamw", "sgd", "muon", "adamw_8bit"}[static_cast<size_t>(config.optimizer)];
  if (!config.lisa_n_layers) return name;
  return fmt::format("{} lisa {} {} {}", name, *config.lisa_n_layers, config.lisa_step_interval.value(), config.seed);
}

bool part_differs(const Checkpoint& checkpoint, const RunIdentity& identity, const char* part) {
  const auto& stored = checkpoint.manifest.identity.parts;
  return identity.parts.contains(part) && stored.contains(part) && identity.parts.at(part) != stored.at(part);
}

// Files are compared by their place in the list, so data may move.
std::optional<std::string> changed_data_file(const std::vector<DataFingerprint>& before,
                                             const std::vector<DataFingerprint>& now, const Config& config) {
  const auto [old, current] =
      std::ranges::mismatch(before, now, [&](const DataFingerprint& was, const DataFingerprint& is) {
        return was.samples == is.samples || is_among(is.file, config.mended_data_files);
      });
  if (current != now.end()) return current->file;
  return old != before.end() ? std::optional(old->file) : std::nullopt;
}

// A dataset's key that came with a later version of Drover was at its default in `before`.
void fill_in_dataset_defaults(const Json& now, Json& before) {
  Config plain;
  plain.datasets.emplace_back();
  const Json defaults = Json::parse(config_to_json(plain)).at("datasets").at(0);
  for (const char* list : {"datasets", "pretraining_dataset", "test_datasets"}) {
    if (!now.contains(list) || !before.contains(list) || now[list].size() != before[list].size()) continue;
    for (size_t index = 0; index < now[list].size(); ++index) {
      for (const auto& [key, value] : defaults.items()) {
        if (now[list][index].contains(key)) before[list][index].emplace(key, Json(value));
      }
    }
  }
}

// "`key` from a to b" for each setting that may bear on the run.
std::vector<std::string> changed_settings(const Checkpoint& checkpoint, const Config& config) {
  Json before = Json::parse(checkpoint.manifest.settings);
  const Json now = Json::parse(config_to_json(config));
  fill_in_dataset_defaults(now, before);
  std::set<std::string> keys;
  for (const Json* settings : {&std::as_const(before), &now}) {
    for (const auto& [key, value] : settings->items()) keys.insert(key);
  }
  for (const char* key : {"output_dir", "resume_from_checkpoint", "auto_resume_from_checkpoints", "mended_data_files"})
    keys.erase(key);

  // A key that only one version of Drover knows is at its default in the other.
  const Json defaults = Json::parse(config_to_json(Config()));
  std::vector<std::string> changes;
  for (const std::string& key : keys) {
    const Json from = before.value(key, defaults.value(key, Json()));
    const Json to = now.value(key, Json());
    if (nlohmann::json(from) == nlohmann::json(to) || to == "auto") continue;  // In any order of keys.
    const auto shown = [](const Json& value) { return value.is_null() ? "unset" : value.dump(); };
    constexpr size_t longest_shown = 60;
    const std::string values = fmt::format(" from {} to {}", shown(from), shown(to));
    changes.push_back(fmt::format("`{}`{}", key, values.size() <= longest_shown ? values : ""));
  }
  return changes;
}

std::optional<Checkpoint> choose_checkpoint(const Config& config) {
  const std::optional<std::string>& named = config.resume_from_checkpoint;
  const Place place = config.place_of("resume_from_checkpoint");
  if (named && named != newest_checkpoint) return open_named_checkpoint(*named, place);
  if (!named && !config.auto_resume_from_checkpoints) return std::nullopt;
  std::optional<Checkpoint> newest = open_newest_checkpoint(config.output_dir);
  if (newest) return newest;
  if (named) {
    throw InputError(place, fmt::format("{} holds no checkpoint to resume from", config.output_dir),
                     "Check `output_dir`, or use `auto_resume_from_checkpoints`, which starts afresh without one");
  }
  log_note(fmt::format("{} holds no checkpoint, so the run starts from step 0", config.output_dir));
  return std::nullopt;
}

}  // namespace

std::optional<Checkpoint> find_checkpoint_to_resume(const Config& config, const Group& world) {
  std::optional<Checkpoint> chosen = world.leads() ? choose_checkpoint(config) : std::nullopt;
  const std::string folder = world.from_leader(chosen ? chosen->folder.string() : "");
  if (!world.leads() && !folder.empty()) chosen = open_checkpoint(folder, /*is_checked=*/true);
  return chosen;
}

// Either may be a link to the other.
bool is_in_output_dir(const Checkpoint& checkpoint, const Config& config) {
  std::error_code missing;
  const auto is_it = [&](int64_t step) {
    return fs::equivalent(checkpoint_path(config.output_dir, step), checkpoint.folder, missing);
  };
  return fs::equivalent(checkpoint.folder / "..", config.output_dir, missing) ||
         std::ranges::any_of(checkpoint_steps(config.output_dir), is_it);
}

bool adopt_settings(const Checkpoint& checkpoint, Config& config) {
  const Json stored = Json::parse(checkpoint.manifest.settings);
  if (!config.chat_template_date && stored.contains("chat_template_date")) {
    config.chat_template_date = stored.at("chat_template_date");
  }
  if (const Json trl = stored.value("trl", Json::object());
      !config.trl.rollout_batch_size && trl.contains("rollout_batch_size"))
    config.trl.rollout_batch_size = trl.at("rollout_batch_size");
  constexpr const char* untying = "peft_ensure_weight_tying";
  if (config.is_set(untying) && checkpoint.holds_adapter() && read_adapter_config(checkpoint.folder).lora.keep_tied) {
    log_note(fmt::format("`{}` has no effect, since the checkpoint's embedding and head are one tensor", untying));
    config.places.erase(untying);
  }
  const int64_t rows = stored.at("global_batch_size");
  if (rows != config.global_batch_size) {
    if (config.is_set("global_batch_size")) {
      throw InputError(config.place_of("global_batch_size"),
                       fmt::format("`global_batch_size` is {}, and was {} in {}", config.global_batch_size, rows,
                                   checkpoint.folder.string()),
                       "Set it back, since other steps would repeat or skip data");
    }
    log_note(fmt::format("a step keeps the checkpoint's {} rows, and not the {} of micro-batch times accumulation",
                         rows, config.global_batch_size));
    config.global_batch_size = rows;
  }
  const bool keeps_size = config.micro_batch_is_open &&
                          stored.value("pipeline_parallel_size", 1) == config.pipeline_parallel_size.value_or(1);
  config.set_micro_batch_size(
      std::min(rows, keeps_size ? stored.at("micro_batch_size").get<int64_t>() : config.micro_batch_size));
  return keeps_size;
}

RunIdentity identify_run(const Blueprint& blueprint, const PreparedData& data, const TrainingRows& rows) {
  Digest evaluation;
  evaluation.add_field(std::to_string(blueprint.config().max_eval_tokens.value_or(0)));
  for (const EvaluationSet& set : data.evaluation) {
    for (const DataFingerprint& file : fingerprint_by_file(set.samples)) evaluation.add_field(file.samples);
  }
  return {{{"model_config", Digest().add(nlohmann::json(blueprint.model_settings().json()).dump()).hex()},
           {"trained_parameters", trained_fingerprint(blueprint.table())},
           {"optimizer", optimizer_name(blueprint.config())},
           {objective_part, objective_name(blueprint.config())},
           {"tokenizer", blueprint.codec() != nullptr ? blueprint.codec()->tokenizer.fingerprint() : ""},
           {"chat_template", template_fingerprint(blueprint)},
           {order_part, rows.order_fingerprint()},
           {evaluation_part, evaluation.hex()}},
          rows.data_fingerprints()};
}

void keep_tokenizer_fingerprint(const Checkpoint& checkpoint, const Blueprint& blueprint, RunIdentity& identity) {
  if (blueprint.codec() == nullptr || blueprint.config().streams() || !part_differs(checkpoint, identity, "tokenizer"))
    return;
  identity.parts["tokenizer"] = load_tokenizer(blueprint.config(), blueprint.tokenizer_folder(), "").fingerprint();
}

void check_same_run(const Checkpoint& checkpoint, const RunIdentity& identity, const Config& config) {
  std::vector<std::string> changes;
  for (const auto& [part, words] : fixed_parts) {
    if (part_differs(checkpoint, identity, part)) changes.emplace_back(words);
  }
  // Those can change the samples, and the samples the rows: only causes are named.
  if (changes.empty()) {
    if (const auto file = changed_data_file(checkpoint.manifest.identity.data, identity.data, config)) {
      changes.push_back("the training data from " + *file);
    } else if (part_differs(checkpoint, identity, order_part)) {
      changes.emplace_back("the order of the rows");
    }
  }
  if (changes.empty()) return;
  const std::vector<std::string> settings = changed_settings(checkpoint, config);
  throw InputError(
      {checkpoint.folder.string()},
      fmt::format("cannot be resumed, since {} changed{}", fmt::join(changes, " and "),
                  settings.empty() ? "" : fmt::format(" (changed settings: {})", fmt::join(settings, ", "))),
      fmt::format("Undo the change, or start a new run in another `output_dir` with this folder as `{}`",
                  checkpoint.holds_adapter() ? "lora_model_dir" : "base_model"));
}

RunState announce_resume(const Checkpoint& checkpoint, const RunIdentity& identity, const Config& config) {
  RunState state = checkpoint.manifest.state;
  log_info(fmt::format("Resuming from {}, after step {}", checkpoint.folder.string(), state.step));
  if (const std::vector<std::string> settings = changed_settings(checkpoint, config); !settings.empty()) {
    log_note(fmt::format("changed since the checkpoint: {}", fmt::join(settings, ", ")));
  }
  if (part_differs(checkpoint, identity, evaluation_part)) {
    log_warning("the evaluation data changed, so earlier evaluation losses no longer count");
    state = {.step = state.step, .is_evaluated = state.is_evaluated, .high_losses = state.high_losses};
  }
  const std::vector<int64_t> steps = checkpoint_steps(config.output_dir);
  if (config.resume_from_checkpoint && is_in_output_dir(checkpoint, config) && !steps.empty() &&
      steps.back() > state.step) {
    log_note(
        fmt::format("the checkpoints after step {} stay until the run passes them, but no automatic resume takes them",
                    state.step));
  }
  return state;
}

}  // namespace drover
