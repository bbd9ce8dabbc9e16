#include "checkpoint/gguf/export.h"

#include <fmt/format.h>

#include "base/json.h"
#include "base/log.h"
#include "checkpoint/gguf/modelfile.h"
#include "checkpoint/gguf/vocabulary.h"

namespace drover::checkpoint::gguf {

Exported export_model(ModelSource& source, const fs::path& path, FileType type) {
  const config::Config& config = source.config();
  const model::ModelSpec& model = source.spec();
  const std::optional<Architecture> architecture =
      architecture_of(source.text_settings().json().at("model_type").get<std::string>(), model);
  if (!architecture || model.scalar_head) {
    throw InputError({config.base_model},
                     fmt::format("llama.cpp does not run {} models", model.scalar_head ? "reward" : model.family),
                     "Use it as a Hugging Face folder, which `drover merge-lora` writes for an adapter");
  }
  if (source.codec() == nullptr)
    throw InputError({config.base_model}, "a GGUF file holds the tokenizer, and the model has none",
                     "Save its tokenizer beside it");
  const InitialWeights weights(model, source.table(), source.open_weights(), config.seed);
  File file;
  Conversion conversion{source, model, *architecture, weights, file};
  convert_model(conversion);
  const std::string start_token = convert_vocabulary(conversion);
  for (const std::string& deviation : conversion.deviations) log_warning("llama.cpp " + deviation);
  if (model.vision) log_warning("what the adapter has changed in the vision tower is left out");
  if (model.names.is_multimodal) log_note("the file holds only the text model");
  if (const Json variables = Json::parse(config.chat_template_kwargs.text); !variables.empty())
    log_note(
        "a GGUF file has no place for `chat_template_kwargs`. Give them to llama-server's --chat-template-kwargs: " +
        json_line(variables));
  return {file.write(path, type), modelfile_text(source, path.filename(), start_token)};
}

}  // namespace drover::checkpoint::gguf
