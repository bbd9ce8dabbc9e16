// A model as one file for llama.cpp and Ollama.
#pragma once

#include "checkpoint/gguf/file.h"
#include "checkpoint/loading/model_source.h"

namespace drover::checkpoint::gguf {

struct Exported {
  int64_t bytes = 0;
  std::string modelfile;  // Its text.
};

// Merges the adapter, if there is one. Throws InputError, before it writes, for a model that llama.cpp cannot run.
Exported export_model(ModelSource& source, const fs::path& path, FileType type);

}  // namespace drover::checkpoint::gguf
