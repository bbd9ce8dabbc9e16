#include "checkpoint/loading/model_source.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/log.h"
#include "checkpoint/loading/classifiers.h"
#include "checkpoint/loading/published_formats.h"
#include "checkpoint/loading/stored_adapter.h"
#include "checkpoint/loading/vocabulary.h"
#include "model/decoder.h"
#include "model/experts/settings.h"
#include "model/families/multimodal.h"
#include "model/layers/attention.h"
#include "model/layers/latent_attention.h"
#include "model/layers/per_layer_embedding.h"
#include "params/learning_rates.h"
#include "params/lisa.h"
#include "params/optimizer_state.h"

namespace drover::checkpoint {
namespace {

std::optional<model::Settings> read_generation_settings(const fs::path& folder) {
  const fs::path path = folder / "generation_config.json";
  return fs::exists(path) ? std::optional(model::Settings(path)) : std::nullopt;
}

std::optional<fs::path> fetch_adapter(const config::Config& config) {
  if (!config.lora_model_dir) return {};
  return hub::ModelFiles(*config.lora_model_dir, "main", config.place_of("lora_model_dir"))
      .fetch(hub::ModelPart::adapter);
}

std::string combined_overrides(const config::BaseModelConfig& config, const std::optional<fs::path>& adapter) {
  if (!adapter || !fs::exists(*adapter / adapter_overrides_file_name)) return config.overrides_of_model_config.text;
  Json overrides = read_json_object(*adapter / adapter_overrides_file_name);
  const Json configured = Json::parse(config.overrides_of_model_config.text);
  if (configured.contains("rope_parameters")) overrides.erase("rope_scaling");  // It would win.
  overrides.update(configured);
  return overrides.dump();
}

Place place_of_overrides(const config::Config& config, const std::optional<fs::path>& adapter) {
  constexpr const char* key = "overrides_of_model_config";
  return !adapter || config.is_set(key) ? config.place_of(key) : Place{*adapter / adapter_overrides_file_name};
}

std::vector<model::RopeSpec> rope_of(const model::ModelSpec& spec) {
  std::vector<model::RopeSpec> all;
  for (const model::AttentionSpec* attention : spec.layers<model::AttentionSpec>()) {
    if (attention->rope) all.push_back(*attention->rope);
  }
  for (const model::LatentAttentionSpec* attention : spec.layers<model::LatentAttentionSpec>())
    all.push_back(*attention->rope);
  for (model::RopeSpec& rope : all) rope.origin = {};  // It names the context, whether or not the angles depend on it.
  return all;
}

// PoSE's context joins `overrides`, so that an export and an adapter both carry it.
model::ModelConfig read_model(const config::Config& config, const fs::path& folder, const Place& place,
                              std::string& overrides) {
  model::ModelConfig model = model::read_model_config(folder, overrides, place);
  check_quantisation_config(model.settings);
  const model::ModelSpec& base = model.spec;
  if (!config.use_pose || config.pose_max_context_len <= base.max_positions) return model;
  if (base.has_learned_positions()) {
    throw InputError(config.place_of("use_pose"),
                     fmt::format("the model has learned {} positions, and `pose_max_context_len` is {}",
                                 base.max_positions, config.pose_max_context_len),
                     "Lower it, or use a model with rotary positions");
  }
  Json raised = Json::parse(overrides);
  raised["max_position_embeddings"] = config.pose_max_context_len;
  overrides = raised.dump();
  model::ModelConfig longer = model::read_model_config(folder, overrides, place);
  if (rope_of(longer.spec) != rope_of(base)) {
    throw InputError(config.place_of("use_pose"),
                     "raising `max_position_embeddings` would change the model's rotary scaling",
                     "State its `factor` and `original_max_position_embeddings` in `overrides_of_model_config`");
  }
  return longer;
}

// Within these limits, no count of bytes in the plan overflows.
void check_sizes(const params::ParameterTable& table, const fs::path& folder) {
  constexpr int64_t widest = int64_t{1} << 24;
  constexpr double most_parameters = 1e15;
  const Place place{(folder / "config.json").string()};
  const char* const remedy = "Check its sizes, and those in `overrides_of_model_config`";
  double parameters = 0;
  for (const params::Parameter& parameter : table.parameters()) {
    if (parameter.is_block_linear() && std::ranges::max(parameter.shape) > widest) {
      throw InputError(place,
                       fmt::format("`{}` would have the shape {}, and a side may be at most {}", parameter.name,
                                   parameter.shape, widest),
                       remedy);
    }
    parameters += static_cast<double>(parameter.shape[0]) * static_cast<double>(parameter.row_size());
  }
  if (parameters > most_parameters) throw InputError(place, "the model would have over 10^15 parameters", remedy);
}

bool template_mentions(const fs::path& folder, const std::string& token) {
  try {
    const std::optional<data::TemplateSource> own = data::read_chat_template(folder);
    return own && own->text.find(token) != std::string::npos;
  } catch (const InputError&) {
    return false;  // The run has another in its place.
  }
}

}  // namespace

ModelSource::ModelSource(const config::Config& config, Text text, Rows rows, int64_t exact_rows)
    : config_(config),
      files_(config.base_model, config.revision_of_model, config.place_of("base_model")),
      folder_(files_.fetch(hub::ModelPart::config)),
      adapter_folder_(fetch_adapter(config)),
      overrides_(combined_overrides(config, adapter_folder_)),
      model_(read_model(config, folder_, place_of_overrides(config, adapter_folder_), overrides_)),
      stored_vocabulary_(model_.spec.vocab_size),
      generation_(read_generation_settings(folder_)),
      tokenizer_folder_(text == Text::wanted ? find_tokenizer() : fs::path()),
      codec_(text == Text::wanted ? data::load_text_codec(config, tokenizer_folder_, spec().family) : std::nullopt),
      table_(first_table(rows, exact_rows)) {
  if (codec_ && !config.tokenizer_config) codec_->model_stop_ids = base_stop_tokens();
  if (!codec_ || spec().names.of_tower.empty()) return;
  find_processor();
  codec_->images = processor_files_->image_support(model_, *codec_);
}

// An adapter that was trained with images carries the processor's settings of that run.
void ModelSource::find_processor() {
  const bool is_adapters = adapter_folder_ && ProcessorFiles::are_in(*adapter_folder_);
  processor_files_.emplace(is_adapters ? *adapter_folder_ : files_.fetch(hub::ModelPart::processor), config_);
}

void ModelSource::note_once(const std::string& note) {
  if (notes_.insert(note).second) log_note(note);
}

void ModelSource::add_vision_tower() {
  if (spec().vision) return;
  model::add_vision_tower(model_.settings, model_.text, model_.spec);
  table_ = build_table();
}

// An adapter that was trained with added tokens or its own template carries them in its folder.
fs::path ModelSource::find_tokenizer() {
  if (config_.tokenizer_config) {
    return hub::ModelFiles(*config_.tokenizer_config, "main", config_.place_of("tokenizer_config"))
        .fetch(hub::ModelPart::tokenizer);
  }
  if (adapter_folder_ && fs::exists(*adapter_folder_ / "tokenizer.json")) return *adapter_folder_;
  return files_.fetch(hub::ModelPart::tokenizer);
}

void ModelSource::settle_vocabulary(Rows rows, int64_t exact_rows) {
  int64_t tokens_of_base = codec_ ? codec_->tokenizer.size() : 0;
  if (codec_ && tokenizer_folder_ != folder_)
    tokens_of_base = inherit_from_base(files_, spec().family, codec_->tokenizer);
  if (const int64_t held = token_rows_of(adapter_folder_, spec()); held > 0 && held != stored_vocabulary_) {
    model_.spec.vocab_size = held;
    log_note(fmt::format("the embedding goes from {} to {} rows, as in the adapter", stored_vocabulary_, held));
  }
  const bool pads = config_.resize_token_embeddings_to_32x;
  const int64_t multiple = pads ? 32 : 1;
  const int64_t needed = codec_ ? divide_rounding_up(codec_->tokenizer.size(), multiple) * multiple : 0;
  if (exact_rows > 0) {
    model_.spec.vocab_size = exact_rows;
  } else if (needed > spec().vocab_size &&
             (pads || rows == Rows::for_all_tokens || codec_->tokenizer.size() > tokens_of_base ||
              needs_more_rows(config_, codec_->tokenizer, spec()))) {
    model_.spec.vocab_size = needed;
    log_note(fmt::format("the embedding grows from {} to {} rows to hold the tokenizer's tokens", stored_vocabulary_,
                         model_.spec.vocab_size));
  }
  if (const auto per_layer = spec().layers<model::PerLayerEmbeddingSpec>();
      !per_layer.empty() && spec().vocab_size > per_layer.front()->vocab_size) {
    throw InputError(config_.place_of(config_.is_set("tokens") ? "tokens" : "base_model"),
                     fmt::format("the vocabulary would have {} tokens, and the per-layer embeddings have rows for {}",
                                 spec().vocab_size, per_layer.front()->vocab_size),
                     "Add no tokens to this model. Use its reserved ones, such as `<unused0>`");
  }
}

params::ParameterTable ModelSource::first_table(Rows rows, int64_t exact_rows) {
  settle_vocabulary(rows, exact_rows);
  model::apply_expert_settings(config_, model_.spec);
  model_.spec.embedding_noise = config_.neftune_noise_alpha;
  model_.spec.qat = model::Qat(config_.qat);
  choose_head(config_, has_trained_scalar_head(), model_);
  if (holds_tower(adapter_folder_, spec())) model::add_vision_tower(model_.settings, model_.text, model_.spec);
  try {
    return build_table();
  } catch (const InputError& without_tower) {
    if (spec().vision || spec().names.of_tower.empty()) throw;
    // One of the config's names may match only there.
    try {
      model::add_vision_tower(model_.settings, model_.text, model_.spec);
      return build_table();
    } catch (const InputError&) {
      throw without_tower;
    }
  }
}

params::ParameterTable ModelSource::build_table() {
  params::ParameterTable table = model::declare_parameters(model_.spec);
  check_sizes(table, folder_);
  if (adapter_folder_) {
    lora_ = continue_adapter(config_, *adapter_folder_, spec(), table);
  } else if (config_.adapter == config::AdapterKind::lora) {
    lora_ = params::lora_settings_from(config_, table);
    for (const std::string& pattern : params::narrow_targets(config_, table, *lora_)) {
      note_once(
          fmt::format("`unfrozen_parameters`: `{}` has no effect, since it matches none of the adapter's layers. "
                      "`lora_modules_to_save` trains others in full",
                      pattern));
    }
  }
  if (lora_) params::apply_lora(*lora_, table);
  quantise_base(config_, lora_.has_value(), model_, files_, table);
  if (!lora_ && !config_.unfrozen_parameters.empty()) {
    params::freeze_all_but(config_.unfrozen_parameters, config_.place_of("unfrozen_parameters"), table);
  }
  if (config_.freeze_mm_modules) params::freeze_tower(table);
  params::assign_learning_rates(config_, table);
  const auto has_embedding_lr = [&](const params::Parameter& parameter) {
    return parameter.trainable && params::is_in_embedding_group(table, parameter);
  };
  if ((config_.embedding_lr || config_.embedding_lr_scale) &&
      std::ranges::none_of(table.parameters(), has_embedding_lr))
    note_once("the embedding and the LM head are frozen, so their own learning rate has no effect");
  params::check_lisa(config_, table);
  model::check_qat(config_, table);
  const auto is_muons = [&](const params::Parameter& parameter) {
    return parameter.trainable && params::takes_muon(config_.optimizer, parameter);
  };
  if (config_.optimizer == config::OptimizerKind::muon && std::ranges::none_of(table.parameters(), is_muons))
    note_once("no matrix of a block is trained, so AdamW takes all and Muon's settings have no effect");
  return table;
}

int64_t ModelSource::first_new_token() const {
  if (!codec_ || !(config_.is_set("tokens") || config_.is_set("special_tokens"))) return stored_vocabulary_;
  return std::min(stored_vocabulary_, data::Tokenizer(tokenizer_folder_, spec().family).size());
}

std::vector<data::TokenId> ModelSource::base_stop_tokens() const {
  model::Settings base = generation_.value_or(model_.settings);
  for (const model::Settings* other : {&model_.settings, &model_.text}) {
    if (!base.has("eos_token_id")) base = *other;
  }
  const std::vector<int64_t> ids = base.integers("eos_token_id");
  return {ids.begin(), ids.end()};
}

std::vector<data::TokenId> ModelSource::foreign_stop_tokens() const {
  const bool has_base_tokenizer = tokenizer_folder_ == folder_;
  if (!codec_ || (has_base_tokenizer && !config_.chat_template && !config_.chat_template_jinja)) return {};
  std::vector<data::TokenId> known = base_stop_tokens();
  const std::optional<data::TokenId> end_of_text = codec_->tokenizer.named_id("eos_token");
  if (end_of_text && has_base_tokenizer && !config_.special_tokens.named.contains("eos_token"))
    known.push_back(*end_of_text);
  std::vector<data::TokenId> tokens = codec_->end_of_turn_ids;
  std::erase_if(tokens, [&](data::TokenId token) {
    return std::ranges::count(known, token) > 0 || template_mentions(folder_, codec_->tokenizer.token_of(token));
  });
  return tokens;
}

std::vector<data::TokenId> ModelSource::stop_tokens() const {
  std::vector<data::TokenId> tokens;
  const auto add = [&](data::TokenId token) {
    if (std::ranges::count(tokens, token) == 0) tokens.push_back(token);
  };
  std::ranges::for_each(base_stop_tokens(), add);
  if (codec_) {
    if (const auto end_of_text = codec_->tokenizer.named_id("eos_token")) add(*end_of_text);
    std::ranges::for_each(codec_->end_of_turn_ids, add);
  }
  return tokens;
}

bool ModelSource::has_trained_scalar_head() const {
  if (describes_classifier(model_.settings)) return true;
  if (!adapter_folder_) return false;
  return std::ranges::any_of(read_adapter_config(*adapter_folder_).lora.modules_to_save, [&](const std::string& name) {
    return name == scalar_head_name || name == spec().names.step_head;
  });
}

std::optional<data::TokenId> ModelSource::unscored_token() const {
  if (describes_classifier(model_.settings)) {
    const std::vector<int64_t> stored = model::Settings(model_.settings).integers("pad_token_id");
    if (!stored.empty() && !config_.special_tokens.named.contains("pad_token"))
      return static_cast<data::TokenId>(stored.front());
  }
  if (!codec_) return std::nullopt;
  const std::optional<data::TokenId> padding = codec_->tokenizer.named_id("pad_token");
  return padding ? padding : codec_->tokenizer.named_id("eos_token");
}

bool ModelSource::exports_depend_on_base() const {
  const auto is_stacked = [](const params::Parameter& it) { return it.file.stack && it.file.stack->is_written; };
  return !spec().names.in_files.empty() || !spec().names.passed_through.empty() ||
         std::ranges::any_of(table_.parameters(), is_stacked);
}

WeightSources ModelSource::open_weights() {
  WeightSources sources;
  sources.tensors.resize(table_.size());
  if (!config_.reinit_weights) {
    add_base_weights(files_.fetch(hub::ModelPart::weights), spec(), stored_vocabulary_, table_, sources);
    for (auto& [id, file] : std::exchange(sources.layout, {})) table_.set_file(id, std::move(file));
    passed_through_ = std::exchange(sources.passed_through, {});
  }
  if (spec().names.is_multimodal && !processor_files_) find_processor();
  if (adapter_folder_) add_adapter_weights(*adapter_folder_, spec(), stored_vocabulary_, table_, sources);
  const params::ParameterId head = table_.at(spec().names.head + ".weight");
  if (spec().scalar_head && has_trained_scalar_head() && !config_.reinit_weights && !sources.tensors[head]) {
    throw InputError({folder_.string()}, fmt::format("the weights lack `{}`", table_[head].name),
                     "Check that config.json describes these weights");
  }
  return sources;
}

}  // namespace drover::checkpoint
