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

namespace drover::train {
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
    {teacher_part, "the teacher"},
    {mixed_in_part, "the data of `ptx_datasets`"},
    {objective_part, "the objective"},
    {"optimizer", "the optimizer"},
    {"tokenizer", "the tokenizer"},
    {"chat_template", "the chat template"},
    {"image_processor", "the image processor"},
});
constexpr const char* order_part = "row_order";

std::string template_fingerprint(const checkpoint::ModelSource& source) {
  if (source.codec() == nullptr || !source.codec()->chat) return "";
  const data::TemplateSource& chat = source.codec()->chat->source();
  return Digest().add_field(chat.text).add_field(chat.tool_use_text.value_or("")).hex();
}

std::string objective_name(const config::ObjectiveConfig& config) {
  if (config.teacher_model) return "distillation";
  if (config.scores_text()) return config.reward_model ? "reward model" : "process reward model";
  return std::array{
      "language model", "dpo", "ipo", "simpo", "orpo", "kto", "grpo", "ppo"}[static_cast<size_t>(config.rl)];
}

// LISA's draws say how many updates each block's moments have had.
std::string optimizer_name(const config::Config& config) {
  std::string name = std::array{"adamw", "sgd", "muon", "adamw_8bit"}[static_cast<size_t>(config.optimizer)];
  if (!config.lisa_n_layers) return name;
  return fmt::format("{} lisa {} {} {}", name, *config.lisa_n_layers, config.lisa_step_interval.value(), config.seed);
}

bool part_differs(const checkpoint::Checkpoint& checkpoint, const checkpoint::RunIdentity& identity, const char* part) {
  const auto& stored = checkpoint.manifest.identity.parts;
  return identity.parts.contains(part) && stored.contains(part) && identity.parts.at(part) != stored.at(part);
}

// Files are compared by their place in the list, so data may move.
std::optional<std::string> changed_data_file(const std::vector<data::DataFingerprint>& before,
                                             const std::vector<data::DataFingerprint>& now,
                                             const config::OutputConfig& config) {
  const auto [old, current] =
      std::ranges::mismatch(before, now, [&](const data::DataFingerprint& was, const data::DataFingerprint& is) {
        return was.samples == is.samples || data::is_among(is.file, config.mended_data_files);
      });
  if (current != now.end()) return current->file;
  return old != before.end() ? std::optional(old->file) : std::nullopt;
}

// A dataset's key that came with a later version of Drover was at its default in `before`.
void fill_in_dataset_defaults(const Json& now, Json& before) {
  config::Config plain;
  plain.datasets.emplace_back();
  const Json defaults = Json::parse(config::config_to_json(plain)).at("datasets").at(0);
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
std::vector<std::string> changed_settings(const checkpoint::Checkpoint& checkpoint, const config::Config& config) {
  Json before = Json::parse(checkpoint.manifest.settings);
  const Json now = Json::parse(config::config_to_json(config));
  fill_in_dataset_defaults(now, before);
  if (before.contains("trl") && now.value("trl", Json::object()).contains("merge_lora"))
    before["trl"].emplace("merge_lora", false);
  std::set<std::string> keys;
  for (const Json* settings : {&std::as_const(before), &now}) {
    for (const auto& [key, value] : settings->items()) keys.insert(key);
  }
  for (const char* key : {"output_dir", "resume_from_checkpoint", "auto_resume_from_checkpoints", "mended_data_files"})
    keys.erase(key);

  // A key that only one version of Drover knows is at its default in the other.
  const Json defaults = Json::parse(config::config_to_json(config::Config()));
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

std::optional<checkpoint::Checkpoint> choose_checkpoint(const config::Config& config) {
  const std::optional<std::string>& named = config.resume_from_checkpoint;
  const Place place = config.place_of("resume_from_checkpoint");
  if (named && named != config::newest_checkpoint) return checkpoint::open_named_checkpoint(*named, place);
  if (!named && !config.auto_resume_from_checkpoints) return std::nullopt;
  std::optional<checkpoint::Checkpoint> newest = checkpoint::open_newest_checkpoint(config.output_dir);
  if (newest) return newest;
  if (named) {
    throw InputError(place, fmt::format("{} holds no checkpoint to resume from", config.output_dir),
                     "Check `output_dir`, or use `auto_resume_from_checkpoints`, which starts afresh without one");
  }
  log_note(fmt::format("{} holds no checkpoint, so the run starts from step 0", config.output_dir));
  return std::nullopt;
}

}  // namespace

std::optional<checkpoint::Checkpoint> find_checkpoint_to_resume(const config::Config& config,
                                                                const comm::Group& world) {
  std::optional<checkpoint::Checkpoint> chosen = world.leads() ? choose_checkpoint(config) : std::nullopt;
  const std::string folder = world.from_leader(chosen ? chosen->folder.string() : "");
  if (!world.leads() && !folder.empty()) chosen = checkpoint::open_checkpoint(folder, /*is_checked=*/true);
  return chosen;
}

// Either may be a link to the other.
bool is_in_output_dir(const checkpoint::Checkpoint& checkpoint, const config::OutputConfig& config) {
  std::error_code missing;
  const auto is_it = [&](int64_t step) {
    return fs::equivalent(checkpoint::checkpoint_path(config.output_dir, step), checkpoint.folder, missing);
  };
  return fs::equivalent(checkpoint.folder / "..", config.output_dir, missing) ||
         std::ranges::any_of(checkpoint::checkpoint_steps(config.output_dir), is_it);
}

bool adopt_settings(const checkpoint::Checkpoint& checkpoint, config::Config& config) {
  const Json stored = Json::parse(checkpoint.manifest.settings);
  if (!config.chat_template_date && stored.contains("chat_template_date")) {
    config.chat_template_date = stored.at("chat_template_date");
  }
  const Json trl = stored.value("trl", Json::object());
  if (!config.trl.rollout_batch_size && trl.contains("rollout_batch_size"))
    config.trl.rollout_batch_size = trl.at("rollout_batch_size");
  // Merging rounds differently. A run that did merge does so again only if it fits.
  if (config.trl.merge_lora == config::Toggle::automatic && trl.value("merge_lora", Json(false)) == false)
    config.trl.merge_lora = config::Toggle::off;
  constexpr const char* untying = "peft_ensure_weight_tying";
  if (config.is_set(untying) && checkpoint.holds_adapter() &&
      checkpoint::read_adapter_config(checkpoint.folder).lora.keep_tied) {
    log_note(fmt::format("`{}` has no effect, since the checkpoint's embedding and head are one tensor", untying));
    config.places.erase(untying);
  }
  const int64_t sequences = stored.at("global_batch_size");
  if (sequences != config.global_batch_size) {
    if (config.is_set("global_batch_size")) {
      throw InputError(config.place_of("global_batch_size"),
                       fmt::format("`global_batch_size` is {}, and was {} in {}", config.global_batch_size, sequences,
                                   checkpoint.folder.string()),
                       "Set it back, since other steps would repeat or skip data");
    }
    log_note(
        fmt::format("the global batch size stays at the checkpoint's {}, not the {} that micro-batch size and "
                    "accumulation would give",
                    sequences, config.global_batch_size));
    config.global_batch_size = sequences;
  }
  const bool keeps_size = config.micro_batch_is_open &&
                          stored.value("pipeline_parallel_size", 1) == config.pipeline_parallel_size.value_or(1);
  config.set_micro_batch_size(
      std::min(sequences, keeps_size ? stored.at("micro_batch_size").get<int64_t>() : config.micro_batch_size));
  return keeps_size;
}

checkpoint::RunIdentity identify_run(const checkpoint::ModelSource& source, const data::PreparedData& data,
                                     const data::TrainingSequences& sequences) {
  Digest evaluation;
  evaluation.add_field(std::to_string(source.config().max_eval_tokens.value_or(0)));
  if (const config::Config& c = source.config(); c.metric_for_best_model)
    evaluation.add_field(
        fmt::format("{} {} {}", *c.metric_for_best_model, *c.greater_is_better, c.eval_generate_samples));
  for (const data::EvaluationSet& set : data.evaluation) {
    for (const data::DataFingerprint& file : data::fingerprint_by_file(set.samples)) evaluation.add_field(file.samples);
  }
  checkpoint::RunIdentity identity{
      {{"model_config", Digest().add(nlohmann::json(source.model_settings().json()).dump()).hex()},
       {"trained_parameters", trained_fingerprint(source.table())},
       {"optimizer", optimizer_name(source.config())},
       {objective_part, objective_name(source.config())},
       {"tokenizer", source.codec() != nullptr ? source.codec()->tokenizer.fingerprint() : ""},
       {"chat_template", template_fingerprint(source)},
       {order_part, sequences.order_fingerprint()},
       {evaluation_part, evaluation.hex()}},
      sequences.data_fingerprints()};
  if (data.has_images()) identity.parts["image_processor"] = source.codec()->images.processor->fingerprint();
  return identity;
}

void keep_tokenizer_fingerprint(const checkpoint::Checkpoint& checkpoint, const checkpoint::ModelSource& source,
                                checkpoint::RunIdentity& identity) {
  if (source.codec() == nullptr || source.config().streams() || !part_differs(checkpoint, identity, "tokenizer"))
    return;
  identity.parts["tokenizer"] = data::load_tokenizer(source.config(), source.tokenizer_folder(), "").fingerprint();
}

void check_same_run(const checkpoint::Checkpoint& checkpoint, const checkpoint::RunIdentity& identity,
                    const config::Config& config) {
  std::vector<std::string> changes;
  for (const auto& [part, words] : fixed_parts) {
    if (part_differs(checkpoint, identity, part)) changes.emplace_back(words);
  }
  // Those can change the samples, and the samples the sequences: only causes are named.
  if (changes.empty()) {
    if (const auto file = changed_data_file(checkpoint.manifest.identity.data, identity.data, config)) {
      changes.push_back("the training data from " + *file);
    } else if (part_differs(checkpoint, identity, order_part)) {
      changes.emplace_back("the order of the sequences");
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

checkpoint::RunState announce_resume(const checkpoint::Checkpoint& checkpoint, const checkpoint::RunIdentity& identity,
                                     const config::Config& config) {
  checkpoint::RunState state = checkpoint.manifest.state;
  log_info(fmt::format("Resuming from {}, after step {}", checkpoint.folder.string(), state.step));
  if (const std::vector<std::string> settings = changed_settings(checkpoint, config); !settings.empty()) {
    log_note(fmt::format("changed since the checkpoint: {}", fmt::join(settings, ", ")));
  }
  if (part_differs(checkpoint, identity, evaluation_part)) {
    log_warning("the evaluation data changed, or its metric, so earlier evaluations no longer count");
    state = {.step = state.step, .is_evaluated = state.is_evaluated, .high_losses = state.high_losses};
  }
  const std::vector<int64_t> steps = checkpoint::checkpoint_steps(config.output_dir);
  if (config.resume_from_checkpoint && is_in_output_dir(checkpoint, config) && !steps.empty() &&
      steps.back() > state.step) {
    log_note(
        fmt::format("the checkpoints after step {} stay until the run passes them, but no automatic resume takes them",
                    state.step));
  }
  return state;
}

}  // namespace drover::train
