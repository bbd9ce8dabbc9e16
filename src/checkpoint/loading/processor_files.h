// The files of a multimodal model's processor, with the config's `processor_kwargs` on top.
#pragma once

#include "base/json.h"
#include "config/config.h"
#include "data/text_codec.h"
#include "model/families/model_config.h"

namespace drover::checkpoint {

class ProcessorFiles {
 public:
  static bool are_in(const fs::path& folder);

  // Keeps the reference.
  ProcessorFiles(fs::path folder, const config::Config& config);

  // What is wrong with the files is kept as the refusal. Throws InputError for what is wrong with `processor_kwargs`.
  data::ImageSupport image_support(const model::ModelConfig& model, const data::TextCodec& codec) const;
  // `processor` is null if there is none.
  void write_to(const fs::path& folder, const data::ImageProcessor* processor) const;

 private:
  fs::path file_of_image_settings() const;
  Json with_overrides(Json settings) const;
  data::ImageProcessor read_processor(const model::ModelConfig& model, const data::Tokenizer& tokenizer) const;

  fs::path folder_;
  const config::Config& config_;
  Json overrides_;  // Its `processor_kwargs`.
};

}  // namespace drover::checkpoint
