// The chat template of each record, whose own `chat_template_kwargs` go on top of the config's.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "data/files/record.h"
#include "data/text_codec.h"

namespace drover::data {

class RecordTemplates {
 public:
  // Keeps the references.
  RecordTemplates(const config::Config& config, const TextCodec& codec) : config_(config), codec_(codec) {}

  // Throws InputError if the model has no template. May be called from many threads at once.
  std::shared_ptr<const ChatTemplate> of(const Record& record) const;

 private:
  const config::Config& config_;
  const TextCodec& codec_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<const ChatTemplate>> made_;  // By their kwargs.
};

// `source` with the named tokens, `kwargs` and the config's date.
ChatTemplate make_chat_template(TemplateSource source, const config::DataConfig& config, const Tokenizer& tokenizer,
                                const Json& kwargs);

}  // namespace drover::data
