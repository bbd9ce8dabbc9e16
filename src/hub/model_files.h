// A model's files, from a local folder or from the Hugging Face Hub through the standard cache.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "base/error.h"
#include "base/files.h"

namespace drover::hub {

// Apart, so that bad settings and data are found before weights are downloaded.
enum class ModelPart {
  config,        // config.json and generation_config.json
  tokenizer,     // tokenizer.json, its settings and chat templates
  weights,       // model.safetensors, or an index and its shards
  weight_names,  // That index, or without one the single file.
  processor,     // The settings of a multimodal model's processor, if it has any.
  adapter,       // adapter_config.json, adapter_model.safetensors and the adapter's own tokenizer, if it has one
};

constexpr std::array processor_file_names = {"processor_config.json", "preprocessor_config.json",
                                             "video_preprocessor_config.json"};

class ModelFiles {
 public:
  // `name` is a folder or a Hub id; `place` is where the user wrote it. Touches no network yet.
  // Throws InputError for a name that is neither.
  ModelFiles(std::string name, std::string revision, Place place);
  ModelFiles(ModelFiles&&) noexcept;
  ~ModelFiles();

  // Downloads those files of `part` that the repository has, and returns the folder that holds them. Every part comes
  // from the commit that the first call saw. A local folder is returned as it is: its readers judge what is in it.
  // Throws InputError for an unknown or gated repository or revision, or one without the part's main file, and
  // RunError when the Hub is out of reach and the cache lacks the files.
  fs::path fetch(ModelPart part);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace drover::hub
