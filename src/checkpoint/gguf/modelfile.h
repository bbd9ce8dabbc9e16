// Ollama's Modelfile for a GGUF file.
#pragma once

#include "checkpoint/loading/model_source.h"

namespace drover::checkpoint::gguf {

// Its first line names the file. `start_token` is what Ollama itself puts before a prompt.
std::string modelfile_text(const ModelSource& source, const std::string& file_name, const std::string& start_token);

}  // namespace drover::checkpoint::gguf
