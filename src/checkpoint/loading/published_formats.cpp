#include "checkpoint/loading/published_formats.h"

#include <fmt/format.h>

#include "base/json.h"
#include "checkpoint/files/encoded_tensors.h"
#include "checkpoint/loading/file_mapping.h"
#include "params/trainable.h"

namespace drover::checkpoint {
namespace {

using kernels::Quantisation;

constexpr const char* key = "quantization_config";

Quantisation stated_format(model::Settings& settings) {
  if (!settings.asks_for_something(key)) return Quantisation::none;
  model::Settings own = settings.child(key);
  const std::string method = own.text("quant_method", own.flag("load_in_4bit", false) ? "bitsandbytes" : "");
  const std::string variant = own.text("quant_algo", own.text("format", ""));
  const std::vector<int64_t> block = own.integers("weight_block_size");
  if (method == "mxfp4") return Quantisation::mxfp4;
  if (method == "fp8" && (block.empty() || block == std::vector<int64_t>{128, 128})) return Quantisation::fp8;
  if (method == "bitsandbytes" && own.flag("load_in_4bit", false) && own.text("bnb_4bit_quant_type", "fp4") == "nf4")
    return Quantisation::bnb_nf4;
  if (method == "modelopt" || method == "compressed-tensors") {
    if (variant == "NVFP4" || variant == "nvfp4-pack-quantized") return Quantisation::nvfp4;
    if (variant == "FP8" || variant == "float-quantized") return Quantisation::fp8;
  }
  throw settings.error(key, fmt::format("marks a quantised model in a format that is not supported (`{}`)", method),
                       "Use the model's unquantised release, or one in MXFP4, NVFP4, FP8 or bitsandbytes' NF4");
}

// Unset for a folder without weights, which can still be planned.
std::optional<std::set<std::string>> stored_names(const fs::path& folder) {
  std::set<std::string> names;
  if (fs::exists(folder / "model.safetensors")) {
    for (const auto& [name, tensor] : open_safetensors(folder / "model.safetensors")) names.insert(name);
  } else if (const fs::path index = folder / "model.safetensors.index.json"; fs::exists(index)) {
    const Json files = read_json_object(index).value("weight_map", Json());
    for (const auto& [name, file] : files.items()) names.insert(name);
  } else {
    return std::nullopt;
  }
  return names;
}

}  // namespace

void check_quantisation_config(model::Settings& settings) { stated_format(settings); }

void quantise_base(const config::Config& config, bool has_adapter, model::ModelConfig& model, hub::ModelFiles& files,
                   params::ParameterTable& table) {
  const Quantisation stated = stated_format(model.settings);
  if (stated != Quantisation::none && !config.reinit_weights && !config.load_in_8bit &&
      (has_adapter || config.load_in_4bit)) {
    const auto names = stored_names(files.fetch(hub::ModelPart::weight_names));
    const std::map<std::string, Quantisation> formats = encoded_formats(names.value_or(std::set<std::string>()));
    const auto format_of = [&](const params::Parameter& parameter) {
      if (!names) return stated != Quantisation::mxfp4 || parameter.expert ? stated : Quantisation::none;
      for (const std::string& own :
           {parameter.name, parameter.file.stack ? parameter.file.stack->name : parameter.name}) {
        for (const std::string& name : spellings_of(own, model.spec.names)) {
          if (formats.contains(name)) return formats.at(name);
        }
      }
      return Quantisation::none;
    };
    for (params::ParameterId id = 0; id < table.size(); ++id) {
      if (!table[id].is_block_linear() || (has_adapter && table[id].trainable) || table[id].is_rounded) continue;
      if (const Quantisation format = format_of(table[id]); format != Quantisation::fp8 || !config.load_in_4bit)
        table.quantise(id, format);
    }
    // As in transformers, what such a release leaves unquantised stays so.
    if (stated == Quantisation::bnb_nf4) return;
  }
  params::quantise_frozen_linears(config, has_adapter, table);
}

}  // namespace drover::checkpoint
