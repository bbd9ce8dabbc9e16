#include "checkpoint/export.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/disk.h"
#include "base/json.h"
#include "base/log.h"
#include "base/utf8.h"
#include "checkpoint/loading/classifiers.h"
#include "checkpoint/loading/file_mapping.h"
#include "checkpoint/staging.h"
#include "model/families/multimodal.h"
#include "model/families/other_readers.h"
#include "params/token_rows.h"

namespace drover::checkpoint {
namespace {

constexpr const char* staging_name = "export";

void declare_type(FloatType type, Json& settings) {
  if (settings.contains("torch_dtype")) settings["torch_dtype"] = torch_name(type);
  if (settings.contains("dtype") || !settings.contains("torch_dtype")) settings["dtype"] = torch_name(type);
  Json& text = model::text_section(settings);
  for (const char* key : {"torch_dtype", "dtype"}) {
    if (text.contains(key)) text[key] = torch_name(type);
  }
}

// Takes over the ids of the tokens that the user's `special_tokens` changed.
void update_token_ids(const ModelSource& source, Json& settings) {
  for (const std::string role : {"bos_token", "eos_token", "pad_token"}) {
    if (!source.config().special_tokens.named.contains(role)) continue;
    settings[role + "_id"] = source.codec()->tokenizer.named_id(role).value();
  }
}

Json model_settings(const ModelSource& source, FloatType type) {
  Json settings = source.model_settings().json();
  declare_type(type, settings);
  model::forget_own_code(settings);
  settings.erase("quantization_config");  // The weights are decoded.
  Json& text = model::text_section(settings);
  if (Json::parse(source.overrides()).contains("rope_parameters")) model::add_older_rotary_spelling(text);
  const model::ModelSpec& model = source.spec();
  if (model.vocab_size != source.stored_vocabulary()) text["vocab_size"] = model.vocab_size;
  const auto update = [&](Json& section) {
    if (model.tied_head != source.table().has_tied_head()) section["tie_word_embeddings"] = false;
    update_token_ids(source, section);
    if (const auto padding = model.scalar_head ? source.unscored_token() : std::nullopt)
      section["pad_token_id"] = *padding;
  };
  update(text);
  update(settings);
  if (model.scalar_head) declare_classifier(model, settings);
  return settings;
}

void write_text_files(const ModelSource& source, ExportKind kind, const fs::path& folder) {
  Json generation = Json::object();
  if (source.generation_settings()) {
    generation = source.generation_settings()->json();
  } else {
    for (const char* key : {"bos_token_id", "pad_token_id"}) {
      if (const Json id = source.text_settings().json().value(key, Json()); !id.is_null()) generation[key] = id;
    }
  }
  // With this mark, transformers may rebuild the file from config.json and lose the stop tokens.
  generation.erase("_from_model_config");
  update_token_ids(source, generation);
  if (const std::vector<data::TokenId> stops = source.stop_tokens(); !stops.empty()) {
    generation["eos_token_id"] = stops.size() == 1 ? Json(stops.front()) : Json(stops);
  }
  write_json_file(folder / "generation_config.json", generation);
  if (source.codec() == nullptr) return;
  data::save_text_codec(*source.codec(), folder, kind == ExportKind::model ? source.spec().family : "");
}

void write_adapter_settings(const ModelSource& source, const fs::path& folder) {
  // A folder is recorded in full, so that the adapter finds its base from any working folder.
  const config::Config& config = source.config();
  std::string base =
      fs::is_directory(config.base_model) ? fs::canonical(config.base_model).string() : config.base_model;
  if (!is_utf8(base)) base = config.base_model;  // JSON could not hold it.
  params::LoraSettings lora = source.lora().value();
  if (source.spec().names.is_multimodal) lora = params::with_whole_names(lora, source.table());
  // PEFT refuses to load an adapter on experts that has dropout, which only training uses.
  if (std::ranges::any_of(source.table().parameters(),
                          [](const params::Parameter& parameter) { return parameter.is_lora() && parameter.expert; }))
    lora.dropout = 0;
  write_adapter_config({lora, base, config.revision_of_model}, source.spec(), folder);
  const Json overrides = Json::parse(source.overrides());
  if (!overrides.empty()) write_json_file(folder / adapter_overrides_file_name, overrides);
}

// Turns to fp32 if a weight would become infinite in fp16, since an error would lose the run. Returns the type.
FloatType convert(std::vector<TensorSource>& tensors, FloatType type, const comm::Group& writers) {
  const auto overflows = [&](const TensorSource& tensor) {
    if (tensor.layout.keeps_type) return false;
    bool found = false;
    tensor.for_each_block([&](const Block& block) {
      found = found || block.values.max().maximum(block.values.min().neg()).to(at::kHalf).isinf().item<bool>();
    });
    return writers.any(found);
  };
  if (const auto first = type == FloatType::float16 ? std::ranges::find_if(tensors, overflows) : tensors.end();
      first != tensors.end()) {
    log_warning(fmt::format("`{}` is too large for float16, so the weights are saved as float32", first->layout.name));
    type = FloatType::float32;
  }
  for (TensorSource& tensor : tensors) {
    if (!tensor.layout.keeps_type) tensor.layout.type = type;
  }
  return type;
}

void write_weights(ExportKind kind, const std::vector<TensorSource>& tensors, const fs::path& folder,
                   const comm::Group& writers) {
  if (kind == ExportKind::model) return write_model_weights(folder, tensors, writers);
  write_safetensors(folder / adapter_weights_file_name, tensors, writers);
}

void publish(Staging& staging) {
  if (fs::exists(staging.path() / adapter_overrides_file_name)) {
    log_note(fmt::format(
        "the adapter was trained with overrides of the model's config. Drover reads them from {}; for PEFT, pass them "
        "to the base's from_pretrained, or run `drover merge-lora`",
        adapter_overrides_file_name));
  }
  staging.publish_as_export();
}

// In the order in which they were written.
std::vector<TensorSource> sources_of(const StoredTensors& stored) {
  std::map<std::tuple<fs::path, uint64_t, std::string>, TensorSource> by_place;
  for (const auto& [name, tensor] : stored)
    by_place[{tensor.file->path(), tensor.offset, name}] =
        tensor.keeps_type ? copy_of(name, tensor) : source_of(name, tensor);
  std::vector<TensorSource> sources;
  sources.reserve(by_place.size());
  for (auto& [place, source] : by_place) sources.push_back(std::move(source));
  return sources;
}

}  // namespace

ExportKind result_kind(const ModelSource& source) { return source.lora() ? ExportKind::adapter : ExportKind::model; }

FloatType export_type(const ModelSource& source, std::optional<FloatType> base_type) {
  switch (source.config().save_dtype) {
    case config::SaveDtype::float32:
      return FloatType::float32;
    case config::SaveDtype::float16:
      return FloatType::float16;
    case config::SaveDtype::bfloat16:
      return FloatType::bfloat16;
    case config::SaveDtype::base:
      break;
  }
  if (base_type) return *base_type;
  const Json& settings = source.model_settings().json();
  const Json declared = settings.value("dtype", settings.value("torch_dtype", Json()));
  return float_type_named(declared.is_string() ? declared.get<std::string>() : "").value_or(FloatType::float32);
}

std::vector<std::pair<std::string, params::ParameterId>> exported_parameters(const ModelSource& source,
                                                                             ExportKind kind) {
  const params::ParameterTable& table = source.table();
  // Like PEFT, an adapter has grown embeddings even if frozen: the base's files lack their new rows. Trained token rows
  // that replace all of those make that needless.
  const auto has_unsaved_rows = [&](const params::Parameter& parameter) {
    const int64_t added = source.spec().vocab_size - source.stored_vocabulary();
    return parameter.has_row_per_token() &&
           added != std::ranges::count_if(params::tokens_with_own_rows(table, parameter.module()), [&](int64_t token) {
             return parameter.is_matrix() && token >= source.stored_vocabulary();
           });
  };
  std::vector<std::pair<std::string, params::ParameterId>> parameters;
  for (params::ParameterId id = 0; id < table.size(); ++id) {
    const params::Parameter& parameter = table[id];
    if (kind == ExportKind::model && !parameter.is_of_adapter()) parameters.emplace_back(name_in_files(parameter), id);
    if (kind == ExportKind::model || !(parameter.trainable || has_unsaved_rows(parameter))) continue;
    parameters.emplace_back(adapter_tensor_name(table, parameter.name), id);
    if (!parameter.tied_name.empty() && !parameter.is_of_adapter())
      parameters.emplace_back(adapter_tensor_name(table, parameter.tied_name), id);
  }
  return parameters;
}

void write_export_files(const ModelSource& source, ExportKind kind, const WeightSource& weights,
                        std::optional<FloatType> type, const std::function<FloatType(params::ParameterId)>& type_of,
                        const fs::path& folder) {
  std::vector<TensorSource> tensors;
  for (const auto& [name, id] : exported_parameters(source, kind)) {
    add_to_file(name, source.table()[id], type ? *type : type_of(id), std::bind_front(weights.for_each_block, id),
                tensors);
  }
  if (kind == ExportKind::model) {
    for (const auto& [name, stored] : source.passed_through())
      tensors.push_back(copy_of(name, stored, weights.writers.leads()));
  }
  const FloatType declared = type ? convert(tensors, *type, weights.writers) : FloatType::float32;
  write_weights(kind, tensors, folder, weights.writers);
  if (!weights.writers.leads()) return;
  if (kind == ExportKind::model) {
    write_json_file(folder / "config.json", model_settings(source, declared));
  } else {
    write_adapter_settings(source, folder);
  }
  if (source.processor_files() && (kind == ExportKind::model || source.spec().vision)) {
    const data::TextCodec* const codec = source.codec();
    source.processor_files()->write_to(
        folder, codec != nullptr && codec->images.processor ? &*codec->images.processor : nullptr);
  }
  write_text_files(source, kind, folder);
}

void export_weights(const ModelSource& source, ExportKind kind, const WeightSource& weights, FloatType type,
                    const fs::path& folder) {
  Staging staging(folder, staging_name, weights.writers.leads());
  write_export_files(source, kind, weights, type, {}, staging.path());
  if (weights.writers.leads()) publish(staging);
}

void export_checkpoint(const Checkpoint& checkpoint, FloatType type, const fs::path& folder) {
  std::vector<TensorSource> tensors = sources_of(checkpoint.open_weights());
  type = convert(tensors, type, {});
  Staging staging(folder, staging_name);
  write_weights(checkpoint.holds_adapter() ? ExportKind::adapter : ExportKind::model, tensors, staging.path(), {});
  for (const std::string& name : checkpoint.files) {
    if (name == "config.json") {
      Json settings = read_json_object(checkpoint.folder / name);
      declare_type(type, settings);
      model::forget_own_code(settings);
      write_json_file(staging.path() / name, settings);
    } else if (is_export_file(*fs::path(name).begin()) && name.find(".safetensors") == std::string::npos) {
      copy_file_whole(checkpoint.folder / name, staging.path() / name);
    }
  }
  publish(staging);
}

}  // namespace drover::checkpoint
