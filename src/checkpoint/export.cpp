#include "checkpoint/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/json.h"
#include "base/log.h"
#include "checkpoint/tensor_io.h"

namespace drover {
namespace {

class Staging {
 public:
  explicit Staging(const fs::path& folder) : folder_(folder), path_(folder / ".export.partial") {
    fs::remove_all(path_);
    fs::create_directories(path_);
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    std::error_code ignored;
    if (!publishing_) fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

  // Once the earlier export starts to go, the staged one is the only copy and is kept whatever happens.
  void publish() {
    publishing_ = true;
    for (const fs::path& earlier : entries_of(folder_)) {
      if (is_export_file(earlier.filename())) fs::remove_all(earlier);
    }
    for (const fs::path& file : entries_of(path_)) fs::rename(file, folder_ / file.filename());
    fs::remove(path_);
  }

 private:
  static std::vector<fs::path> entries_of(const fs::path& folder) {
    return {fs::directory_iterator(folder), fs::directory_iterator()};
  }

  fs::path folder_;
  fs::path path_;
  bool publishing_ = false;
};

FloatType export_type(const Blueprint& blueprint, std::optional<FloatType> base_type) {
  switch (blueprint.config().save_dtype) {
    case SaveDtype::float32:
      return FloatType::float32;
    case SaveDtype::float16:
      return FloatType::float16;
    case SaveDtype::bfloat16:
      return FloatType::bfloat16;
    case SaveDtype::base:
      break;
  }
  if (base_type) return *base_type;
  const Json& settings = blueprint.model_settings().json();
  const Json declared = settings.value("dtype", settings.value("torch_dtype", Json()));
  for (const FloatType type : {FloatType::float16, FloatType::bfloat16}) {
    if (declared == torch_name(type)) return type;
  }
  return FloatType::float32;
}

// Takes over the ids of the tokens that the user's `special_tokens` changed.
void update_token_ids(const Blueprint& blueprint, Json& settings) {
  for (const std::string role : {"bos_token", "eos_token", "pad_token"}) {
    if (!blueprint.config().special_tokens.named.contains(role)) continue;
    settings[role + "_id"] = blueprint.codec()->tokenizer.named_id(role).value();
  }
}

Json model_settings(const Blueprint& blueprint, FloatType type) {
  Json settings = blueprint.model_settings().json();
  if (settings.contains("torch_dtype")) settings["torch_dtype"] = torch_name(type);
  if (settings.contains("dtype") || !settings.contains("torch_dtype")) settings["dtype"] = torch_name(type);
  const ModelDescription& model = blueprint.description();
  if (model.vocabulary != blueprint.stored_vocabulary()) settings["vocab_size"] = model.vocabulary;
  if (model.tied_head != blueprint.table().has_tied_head()) settings["tie_word_embeddings"] = false;
  update_token_ids(blueprint, settings);
  return settings;
}

void write_text_files(const Blueprint& blueprint, const fs::path& folder) {
  Json generation = Json::object();
  if (blueprint.generation_settings()) {
    generation = blueprint.generation_settings()->json();
  } else {
    for (const char* key : {"bos_token_id", "pad_token_id"}) {
      if (const Json id = blueprint.model_settings().json().value(key, Json()); !id.is_null()) generation[key] = id;
    }
  }
  // With this mark, transformers may rebuild the file from config.json and lose the stop tokens.
  generation.erase("_from_model_config");
  update_token_ids(blueprint, generation);
  if (const std::vector<TokenId> stops = blueprint.stop_tokens(); !stops.empty()) {
    generation["eos_token_id"] = stops.size() == 1 ? Json(stops.front()) : Json(stops);
  }
  write_json_file(folder / "generation_config.json", generation);
  if (blueprint.codec() != nullptr) save_text_codec(*blueprint.codec(), folder);
}

void write_overrides(const Blueprint& blueprint, const fs::path& folder) {
  const Json overrides = Json::parse(blueprint.overrides());
  if (overrides.empty()) return;
  write_json_file(folder / adapter_overrides_file_name, overrides);
  log_note(fmt::format(
      "the adapter was trained with overrides of the model's config. Drover reads them from {}; for PEFT, pass them to "
      "the base's from_pretrained, or run `drover merge-lora`",
      adapter_overrides_file_name));
}

// The tensors of one export, by their names in its files.
class Contents {
 public:
  Contents(const ParameterTable& table, const WeightReader& read, FloatType type)
      : table_(table), read_(read), type_(type) {}

  void add(const std::string& name, ParameterId id) {
    layouts_.push_back({name, table_[id].file_shape(), type_});
    ids_[name] = id;
  }

  // Turns to fp32 if a weight would become infinite in fp16, since an error would lose the run.
  void avoid_overflow() {
    const auto overflows = [&](const TensorLayout& layout) {
      const at::Tensor value = (*this)(layout.name);
      return value.max().maximum(value.min().neg()).to(at::kHalf).isinf().item<bool>();
    };
    const auto first = type_ == FloatType::float16 ? std::ranges::find_if(layouts_, overflows) : layouts_.end();
    if (first == layouts_.end()) return;
    log_warning(fmt::format("`{}` is too large for float16, so the weights are saved as float32", first->name));
    type_ = FloatType::float32;
    for (TensorLayout& layout : layouts_) layout.type = type_;
  }

  FloatType type() const { return type_; }
  const std::vector<TensorLayout>& layouts() const { return layouts_; }

  at::Tensor operator()(const std::string& name) const {
    const ParameterId id = ids_.at(name);
    return table_[id].transposed_in_files ? read_(id).t() : read_(id);
  }

 private:
  const ParameterTable& table_;
  const WeightReader& read_;
  FloatType type_;
  std::vector<TensorLayout> layouts_;
  std::map<std::string, ParameterId> ids_;
};

}  // namespace

bool is_export_file(const std::string& name) {
  constexpr auto names = std::to_array<std::string_view>(
      {"config.json", "generation_config.json", "model.safetensors", "model.safetensors.index.json",
       "adapter_config.json", "adapter_model.safetensors", adapter_overrides_file_name, "tokenizer.json",
       "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json", "vocab.json",
       "merges.txt", "chat_template.jinja", "additional_chat_templates"});
  const bool is_shard =
      name.starts_with("model-") && name.find("-of-") != std::string::npos && name.ends_with(".safetensors");
  return is_shard || std::ranges::count(names, name) > 0;
}

void export_model(const Blueprint& blueprint, const WeightReader& read, std::optional<FloatType> base_type,
                  const fs::path& folder) {
  const ParameterTable& table = blueprint.table();
  Contents contents(table, read, export_type(blueprint, base_type));
  for (ParameterId id = 0; id < table.size(); ++id) {
    if (!table[id].is_lora()) contents.add(table[id].name, id);
  }
  contents.avoid_overflow();

  Staging staging(folder);
  write_model_weights(staging.path(), contents.layouts(), contents);
  write_json_file(staging.path() / "config.json", model_settings(blueprint, contents.type()));
  write_text_files(blueprint, staging.path());
  staging.publish();
}

void export_adapter(const Blueprint& blueprint, const WeightReader& read, std::optional<FloatType> base_type,
                    const fs::path& folder) {
  const ParameterTable& table = blueprint.table();
  const bool vocabulary_grew = blueprint.description().vocabulary != blueprint.stored_vocabulary();
  Contents contents(table, read, export_type(blueprint, base_type));
  for (ParameterId id = 0; id < table.size(); ++id) {
    // Like PEFT, save grown embeddings even if frozen: the base's files lack their new rows.
    if (!table[id].trainable && !(vocabulary_grew && table[id].has_row_per_token())) continue;
    contents.add(adapter_tensor_name(table[id].name), id);
    if (!table[id].tied_name.empty()) contents.add(adapter_tensor_name(table[id].tied_name), id);
  }
  contents.avoid_overflow();

  // A folder is recorded in full, so that the adapter finds its base from any working folder.
  const Config& config = blueprint.config();
  const std::string base =
      fs::is_directory(config.base_model) ? fs::canonical(config.base_model).string() : config.base_model;
  Staging staging(folder);
  write_safetensors(staging.path() / "adapter_model.safetensors", contents.layouts(), contents);
  write_adapter_config({blueprint.lora().value(), base, config.revision_of_model},
                       blueprint.description().linears_transposed_in_files, staging.path());
  write_overrides(blueprint, staging.path());
  write_text_files(blueprint, staging.path());
  staging.publish();
}

}  // namespace drover
