#include "checkpoint/loading/processor_files.h"

#include <fmt/format.h>

#include "base/disk.h"
#include "base/json.h"
#include "base/suggestions.h"
#include "data/template_habits.h"
#include "hub/model_files.h"
#include "model/families/multimodal.h"

namespace drover::checkpoint {
namespace {

// transformers saves the image processor's settings in a section of the first. Older releases have the second.
constexpr const char* whole_processor_file = "processor_config.json";
constexpr const char* image_processor_file = "preprocessor_config.json";
constexpr const char* image_section = "image_processor";

}  // namespace

ProcessorFiles::ProcessorFiles(fs::path folder, const config::Config& config)
    : folder_(std::move(folder)), config_(config), overrides_(Json::parse(config.processor_kwargs.text)) {}

bool ProcessorFiles::are_in(const fs::path& folder) {
  return fs::exists(folder / whole_processor_file) || fs::exists(folder / image_processor_file);
}

fs::path ProcessorFiles::file_of_image_settings() const {
  fs::path whole = folder_ / whole_processor_file;
  if (fs::exists(whole) && read_json_object(whole).value(image_section, Json()).is_object()) return whole;
  if (fs::exists(folder_ / image_processor_file)) return folder_ / image_processor_file;
  throw InputError(
      {folder_.string()}, fmt::format("images need the model's {}, and it has none", image_processor_file),
      "Copy it from the model's release, or save the processor there with `AutoProcessor.save_pretrained`");
}

Json ProcessorFiles::with_overrides(Json settings) const {
  for (const char* outranking : {"min_pixels", "max_pixels"}) {
    if (overrides_.contains("size")) settings.erase(outranking);
  }
  settings.update(overrides_, /*merge_objects=*/true);
  return settings;
}

data::ImageProcessor ProcessorFiles::read_processor(const model::ModelConfig& model,
                                                    const data::Tokenizer& tokenizer) const {
  constexpr int64_t pillows_limit = 89'478'485;
  const fs::path path = file_of_image_settings();
  const model::Settings file(path);
  const Place place = config_.place_of("processor_kwargs");
  model::Settings settings(
      with_overrides(path.filename() == whole_processor_file ? file.json().at(image_section) : file.json()),
      [place, file, given = overrides_](const std::string& key) {
        return given.contains(key) ? place : file.place_of(key);
      });
  data::ImageProcessor processor = model::read_image_processor(settings, model, tokenizer);
  const std::vector<std::string> known(settings.keys_read().begin(), settings.keys_read().end());
  for (const auto& [key, value] : overrides_.items()) {
    if (std::ranges::count(known, key) == 0)
      throw settings.error(key, fmt::format("is not a setting of the image processor of {} models", model.spec.family),
                           suggest_among(key, known));
  }
  processor.first_size = config_.image_size;
  processor.first_resampling = {config_.image_resize_algorithm};
  processor.most_pixels = config_.max_image_pixels.value_or(pillows_limit);
  return processor;
}

data::ImageSupport ProcessorFiles::image_support(const model::ModelConfig& model, const data::TextCodec& codec) const {
  data::ImageSupport support{.are_supported = true,
                             .template_takes_only_parts = codec.chat && data::takes_only_parts(*codec.chat)};
  try {
    support.processor = read_processor(model, codec.tokenizer);
  } catch (const InputError& error) {
    if (!overrides_.empty()) throw;
    support.refusal = error;
  }
  return support;
}

void ProcessorFiles::write_to(const fs::path& folder, const data::ImageProcessor* processor) const {
  const bool is_changed = processor != nullptr && !overrides_.empty();
  for (const std::string_view name : hub::processor_file_names) {
    if (!fs::exists(folder_ / name)) continue;
    if (!is_changed || (name != whole_processor_file && name != image_processor_file)) {
      copy_file_whole(folder_ / name, folder / name);
      continue;
    }
    Json settings = read_json_object(folder_ / name);
    if (name == image_processor_file) settings = with_overrides(settings);
    if (settings.value(image_section, Json()).is_object())
      settings[image_section] = with_overrides(settings[image_section]);
    // Idefics3's processor does not derive a tile's tokens from its size.
    if (settings.contains("image_seq_len"))
      settings["image_seq_len"] = processor->grid(processor->layout({1, 1})).tokens();
    write_json_file(folder / name, settings);
  }
}

}  // namespace drover::checkpoint
