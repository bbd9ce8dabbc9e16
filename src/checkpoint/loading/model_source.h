// Everything about a run's model but its weights: enough to check the data and the settings before any are read.
#pragma once

#include <set>

#include "checkpoint/loading/adapter_config.h"
#include "checkpoint/loading/processor_files.h"
#include "checkpoint/loading/weight_sources.h"
#include "data/text_codec.h"
#include "hub/model_files.h"
#include "model/families/model_config.h"

namespace drover::checkpoint {

class ModelSource {
 public:
  enum class Text { wanted, left_out };  // The tokenizer and the template.
  // Some tokenizers have tokens that their model has no row for. Those get one only if they are needed.
  enum class Rows { as_needed, for_all_tokens };

  // Reads config.json, the tokenizer and the adapter's settings, downloading them if need be.
  // Keeps a reference to `config`. With `exact_rows`, the embedding and the head are cut or grown to that many.
  explicit ModelSource(const config::Config& config, Text text = Text::wanted, Rows rows = Rows::as_needed,
                       int64_t exact_rows = 0);

  const config::Config& config() const { return config_; }
  // With the vocabulary grown, if it has to be, to hold the tokenizer's.
  const model::ModelSpec& spec() const { return model_.spec; }
  const params::ParameterTable& table() const { return table_; }
  const model::Settings& model_settings() const { return model_.settings; }
  const model::Settings& text_settings() const { return model_.text; }
  // The text of a JSON object: the config's overrides, on top of those that its adapter was trained with.
  const std::string& overrides() const { return overrides_; }
  const std::optional<model::Settings>& generation_settings() const { return generation_; }
  const data::TextCodec* codec() const { return codec_ ? &*codec_ : nullptr; }
  const fs::path& tokenizer_folder() const { return tokenizer_folder_; }
  const std::optional<params::LoraSettings>& lora() const { return lora_; }

  // The rows that the base model's embedding has in its files.
  int64_t stored_vocabulary() const { return stored_vocabulary_; }
  // The lowest id that this run's config added to the tokenizer, or that the stored embedding has no row for.
  int64_t first_new_token() const;
  // The base model's, the tokenizer's and the template's, in that order.
  std::vector<data::TokenId> stop_tokens() const;
  // The template's that the base model shows no sign of knowing: it neither stops at them nor has them in its template.
  std::vector<data::TokenId> foreign_stop_tokens() const;

  // Whether the scalar head comes from the files, and is not new.
  bool has_trained_scalar_head() const;
  // As in transformers, a text's score is that of its last token other than this one, the padding.
  std::optional<data::TokenId> unscored_token() const;

  // These change the table, and so come before any use of it. The first is for a run that has images: otherwise a
  // vision tower is part of the model only if the adapter or the config names it.
  void add_vision_tower();
  void use_shared_weight(params::ParameterId id) { table_.set_shared(id); }
  void start_at_zero(params::ParameterId id) { table_.set_initialiser(id, {}); }

  // Downloads the weights if need be, and checks their headers against the table, which then has their layout.
  WeightSources open_weights();
  // Whether a run must do that even if it takes no weight from them, since its exports depend on them.
  bool exports_depend_on_base() const;
  // What an export of the whole model copies from the base, once its weights are open.
  const StoredTensors& passed_through() const { return passed_through_; }
  const std::optional<ProcessorFiles>& processor_files() const { return processor_files_; }

 private:
  fs::path find_tokenizer();
  std::vector<data::TokenId> base_stop_tokens() const;
  void find_processor();
  void settle_vocabulary(Rows rows, int64_t exact_rows);
  params::ParameterTable first_table(Rows rows, int64_t exact_rows);
  params::ParameterTable build_table();
  void note_once(const std::string& note);

  const config::Config& config_;
  hub::ModelFiles files_;
  fs::path folder_;
  std::optional<fs::path> adapter_folder_;
  std::string overrides_;
  model::ModelConfig model_;
  int64_t stored_vocabulary_;
  std::optional<model::Settings> generation_;
  fs::path tokenizer_folder_;
  std::optional<data::TextCodec> codec_;
  std::optional<params::LoraSettings> lora_;
  std::set<std::string> notes_;
  params::ParameterTable table_;
  StoredTensors passed_through_;
  std::optional<ProcessorFiles> processor_files_;
};

}  // namespace drover::checkpoint
