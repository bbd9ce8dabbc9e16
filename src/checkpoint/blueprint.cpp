#include "checkpoint/blueprint.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/log.h"
#include "checkpoint/classifiers.h"
#include "checkpoint/vocabulary.h"
#include "plan/optimizer_state.h"
#include "plan/technique_checks.h"

namespace drover {
namespace {

std::optional<Settings> read_generation_settings(const fs::path& folder) {
  const fs::path path = folder / "generation_config.json";
  return fs::exists(path) ? std::optional(Settings(path)) : std::nullopt;
}

std::optional<fs::path> fetch_adapter(const Config& config) {
  if (!config.lora_model_dir) return {};
  return ModelSource(*config.lora_model_dir, "main", config.place_of("lora_model_dir")).fetch(ModelPart::adapter);
}

std::string combined_overrides(const Config& config, const std::optional<fs::path>& adapter) {
  if (!adapter || !fs::exists(*adapter / adapter_overrides_file_name)) return config.overrides_of_model_config.text;
  Json overrides = read_json_object(*adapter / adapter_overrides_file_name);
  const Json configured = Json::parse(config.overrides_of_model_config.text);
  if (configured.contains("rope_parameters")) overrides.erase("rope_scaling");  // It would win.
  overrides.update(configured);
  return overrides.dump();
}

Place place_of_overrides(const Config& config, const std::optional<fs::path>& adapter) {
  constexpr const char* key = "overrides_of_model_config";
  return !adapter || config.is_set(key) ? config.place_of(key) : Place{*adapter / adapter_overrides_file_name};
}

// PoSE's context joins `overrides`, so that an export and an adapter both carry it.
ModelConfig read_model(const Config& config, const fs::path& folder, const Place& place, std::string& overrides) {
  ModelConfig model = read_model_config(folder, overrides, place);
  const ModelDescription& base = model.description;
  if (!config.use_pose || config.pose_max_context_len <= base.max_positions) return model;
  if (!base.rotary) {
    throw InputError(config.place_of("use_pose"),
                     fmt::format("the model has learned {} positions, and `pose_max_context_len` is {}",
                                 base.max_positions, config.pose_max_context_len),
                     "Lower it, or use a model with rotary positions");
  }
  Json raised = Json::parse(overrides);
  raised["max_position_embeddings"] = config.pose_max_context_len;
  overrides = raised.dump();
  ModelConfig longer = read_model_config(folder, overrides, place);
  if (longer.description.rotary != base.rotary || longer.description.window_rotary != base.window_rotary) {
    throw InputError(config.place_of("use_pose"),
                     "raising `max_position_embeddings` would change the model's rotary scaling",
                     "State its `factor` and `original_max_position_embeddings` in `overrides_of_model_config`");
  }
  return longer;
}

void apply_expert_settings(const Config& config, ModelDescription& model) {
  ExpertsDescription& experts = model.experts;
  experts.balancing = config.router_aux_loss_coef.value_or(experts.balancing);
  experts.capacity_factor = config.expert_capacity_factor;
  if (experts.count > 0) {
    const Json asked = Json::parse(config.overrides_of_model_config.text).value("router_aux_loss_coef", Json());
    if (!asked.is_number() || asked == experts.balancing) return;
    return log_note(
        fmt::format("the balancing loss weighs {}. `router_aux_loss_coef` in `overrides_of_model_config` "
                    "counts only with `output_router_logits: true`, and the top-level key wins",
                    experts.balancing));
  }
  for (const auto& [key, is_asked] : {std::pair{"router_aux_loss_coef", experts.balancing > 0},
                                      {"expert_capacity_factor", experts.capacity_factor.has_value()},
                                      {"expert_parallel_size", config.expert_parallel_size > 1}}) {
    if (!is_asked) continue;
    throw InputError(config.place_of(key),
                     fmt::format("`{}` is for experts, and this {} model has none", key, model.family), "Remove it");
  }
}

std::set<std::string> trained_names(const LoraSettings& lora, ParameterTable table) {
  apply_lora(lora, table);
  std::set<std::string> names;
  for (const Parameter& row : table.rows()) {
    if (row.trainable) names.insert(row.name);
  }
  return names;
}

// An adapter's shape is its own. The config may change its dropout, and must not contradict the rest.
LoraSettings continue_adapter(const Config& config, const fs::path& folder, const ParameterTable& table) {
  LoraSettings stored = read_adapter_config(folder).lora;
  save_scalar_head(table, stored);
  stored.dropout = config.lora_dropout.value_or(stored.dropout);
  const auto require = [&](const char* key, bool agrees) {
    if (agrees) return;
    throw InputError(config.place_of(key), fmt::format("`{}` differs from the adapter in {}", key, folder.string()),
                     "Remove the key, or make it agree with that adapter's adapter_config.json");
  };
  require("lora_r", config.lora_r.value_or(stored.rank) == stored.rank);
  require("lora_alpha", config.lora_alpha.value_or(stored.alpha) == stored.alpha);
  require("peft", stored.loftq || !config.loftq);

  const LoraSettings asked = lora_settings_from(config, table);
  LoraSettings changed = stored;
  narrow_targets(config, table, changed);
  require("unfrozen_parameters", trained_names(changed, table) == trained_names(stored, table));
  if (config.lora_target_linear || config.lora_target_modules.pattern || !config.lora_target_modules.suffixes.empty()) {
    changed.targets = asked.targets;
    narrow_targets(config, table, changed);
    require(config.lora_target_linear ? "lora_target_linear" : "lora_target_modules",
            trained_names(changed, table) == trained_names(stored, table));
  }
  if (!config.lora_modules_to_save.empty()) {
    changed.modules_to_save = asked.modules_to_save;
    require("lora_modules_to_save", trained_names(changed, table) == trained_names(stored, table));
  }
  return stored;
}

bool template_mentions(const fs::path& folder, const std::string& token) {
  try {
    const std::optional<TemplateSource> own = read_chat_template(folder);
    return own && own->text.find(token) != std::string::npos;
  } catch (const InputError&) {
    return false;  // The run has another in its place.
  }
}

// Of a resized embedding that the adapter holds, or 0.
int64_t token_rows_of(const std::optional<fs::path>& adapter, const ModelDescription& model) {
  if (std::error_code absent; !adapter || !fs::exists(*adapter / adapter_weights_file_name, absent)) return 0;
  return token_rows_in(open_safetensors(*adapter / adapter_weights_file_name), model);
}

}  // namespace

Blueprint::Blueprint(const Config& config, Text text, Rows rows)
    : config_(config),
      source_(config.base_model, config.revision_of_model, config.place_of("base_model")),
      folder_(source_.fetch(ModelPart::config)),
      adapter_folder_(fetch_adapter(config)),
      overrides_(combined_overrides(config, adapter_folder_)),
      model_(read_model(config, folder_, place_of_overrides(config, adapter_folder_), overrides_)),
      stored_vocabulary_(model_.description.vocabulary),
      generation_(read_generation_settings(folder_)),
      tokenizer_folder_(text == Text::wanted ? find_tokenizer() : fs::path()),
      codec_(text == Text::wanted ? load_text_codec(config, tokenizer_folder_, description().family) : std::nullopt),
      table_(build_table(rows)) {}

// An adapter that was trained with added tokens or its own template carries them in its folder.
fs::path Blueprint::find_tokenizer() {
  if (config_.tokenizer_config) {
    return ModelSource(*config_.tokenizer_config, "main", config_.place_of("tokenizer_config"))
        .fetch(ModelPart::tokenizer);
  }
  if (adapter_folder_ && fs::exists(*adapter_folder_ / "tokenizer.json")) return *adapter_folder_;
  return source_.fetch(ModelPart::tokenizer);
}

ParameterTable Blueprint::build_table(Rows rows) {
  int64_t tokens_of_base = codec_ ? codec_->tokenizer.size() : 0;
  if (codec_ && tokenizer_folder_ != folder_)
    tokens_of_base = inherit_from_base(source_, description().family, codec_->tokenizer);
  if (const int64_t held = token_rows_of(adapter_folder_, description()); held > 0 && held != stored_vocabulary_) {
    model_.description.vocabulary = held;
    log_note(fmt::format("the embedding goes from {} to {} rows, as in the adapter", stored_vocabulary_, held));
  }
  const bool pads = config_.resize_token_embeddings_to_32x;
  const int64_t multiple = pads ? 32 : 1;
  const int64_t needed = codec_ ? divide_rounding_up(codec_->tokenizer.size(), multiple) * multiple : 0;
  if (needed > description().vocabulary &&
      (pads || rows == Rows::for_all_tokens || codec_->tokenizer.size() > tokens_of_base ||
       needs_more_rows(config_, codec_->tokenizer, description()))) {
    model_.description.vocabulary = needed;
    log_note(fmt::format("the embedding grows from {} to {} rows to hold the tokenizer's tokens", stored_vocabulary_,
                         model_.description.vocabulary));
  }
  apply_expert_settings(config_, model_.description);
  choose_head(config_, has_trained_scalar_head(), model_);
  ParameterTable table(model_.description);
  if (adapter_folder_) {
    lora_ = continue_adapter(config_, *adapter_folder_, table);
  } else if (config_.adapter == AdapterKind::lora) {
    lora_ = lora_settings_from(config_, table);
    for (const std::string& pattern : narrow_targets(config_, table, *lora_)) {
      log_note(
          fmt::format("`unfrozen_parameters`: `{}` has no effect, since it matches none of the adapter's layers. "
                      "`lora_modules_to_save` trains others in full",
                      pattern));
    }
  }
  if (lora_) apply_lora(*lora_, table);
  quantise_frozen_linears(config_, lora_.has_value(), table);
  if (!lora_ && !config_.unfrozen_parameters.empty()) {
    freeze_all_but(config_.unfrozen_parameters, config_.place_of("unfrozen_parameters"), table);
  }
  check_techniques(config_, table);
  const auto is_muons = [&](const Parameter& row) { return row.trainable && takes_muon(config_.optimizer, row); };
  if (config_.optimizer == OptimizerKind::muon && std::ranges::none_of(table.rows(), is_muons))
    log_note("no matrix of a block is trained, so AdamW takes all and Muon's settings have no effect");
  return table;
}

int64_t Blueprint::first_new_token() const {
  if (!codec_ || !(config_.is_set("tokens") || config_.is_set("special_tokens"))) return stored_vocabulary_;
  return std::min(stored_vocabulary_, Tokenizer(tokenizer_folder_, description().family).size());
}

std::vector<TokenId> Blueprint::base_stop_tokens() const {
  Settings base = generation_.value_or(model_.settings);
  if (!base.has("eos_token_id")) base = model_.settings;
  const std::vector<int64_t> ids = base.integers("eos_token_id");
  return {ids.begin(), ids.end()};
}

std::vector<TokenId> Blueprint::foreign_stop_tokens() const {
  const bool has_base_tokenizer = tokenizer_folder_ == folder_;
  if (!codec_ || (has_base_tokenizer && !config_.chat_template && !config_.chat_template_jinja)) return {};
  std::vector<TokenId> known = base_stop_tokens();
  const std::optional<TokenId> end_of_text = codec_->tokenizer.named_id("eos_token");
  if (end_of_text && has_base_tokenizer && !config_.special_tokens.named.contains("eos_token"))
    known.push_back(*end_of_text);
  std::vector<TokenId> tokens = codec_->end_of_turn_ids;
  std::erase_if(tokens, [&](TokenId token) {
    return std::ranges::count(known, token) > 0 || template_mentions(folder_, codec_->tokenizer.token_of(token));
  });
  return tokens;
}

std::vector<TokenId> Blueprint::stop_tokens() const {
  std::vector<TokenId> tokens;
  const auto add = [&](TokenId token) {
    if (std::ranges::count(tokens, token) == 0) tokens.push_back(token);
  };
  std::ranges::for_each(base_stop_tokens(), add);
  if (codec_) {
    if (const auto end_of_text = codec_->tokenizer.named_id("eos_token")) add(*end_of_text);
    std::ranges::for_each(codec_->end_of_turn_ids, add);
  }
  return tokens;
}

bool Blueprint::has_trained_scalar_head() const {
  if (describes_classifier(model_.settings)) return true;
  if (!adapter_folder_) return false;
  return std::ranges::any_of(read_adapter_config(*adapter_folder_).lora.modules_to_save, [&](const std::string& name) {
    return name == scalar_head_name || name == description().names.step_head;
  });
}

std::optional<TokenId> Blueprint::unscored_token() const {
  if (describes_classifier(model_.settings)) {
    const std::vector<int64_t> stored = Settings(model_.settings).integers("pad_token_id");
    if (!stored.empty() && !config_.special_tokens.named.contains("pad_token"))
      return static_cast<TokenId>(stored.front());
  }
  if (!codec_) return std::nullopt;
  const std::optional<TokenId> padding = codec_->tokenizer.named_id("pad_token");
  return padding ? padding : codec_->tokenizer.named_id("eos_token");
}

WeightSources Blueprint::open_weights() {
  WeightSources sources;
  sources.tensors.resize(table_.size());
  if (!config_.reinit_weights) {
    add_base_weights(source_.fetch(ModelPart::weights), description(), stored_vocabulary_, table_, sources);
  }
  if (adapter_folder_) add_adapter_weights(*adapter_folder_, description(), stored_vocabulary_, table_, sources);
  const ParameterId head = table_.at(description().names.head + ".weight");
  if (description().scalar_head && has_trained_scalar_head() && !config_.reinit_weights && !sources.tensors[head]) {
    throw InputError({folder_.string()}, fmt::format("the weights lack `{}`", table_[head].name),
                     "Check that config.json describes these weights");
  }
  return sources;
}

}  // namespace drover
