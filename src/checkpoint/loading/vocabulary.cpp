#include "checkpoint/loading/vocabulary.h"

#include <algorithm>

#include "checkpoint/loading/file_mapping.h"
#include "checkpoint/loading/weight_sources.h"

namespace drover::checkpoint {

int64_t inherit_from_base(hub::ModelFiles& base, std::string_view model_type, data::Tokenizer& tokenizer) {
  // The run has a tokenizer, so it goes on whatever is wrong with this one.
  try {
    const data::Tokenizer own(base.fetch(hub::ModelPart::tokenizer), model_type);
    return tokenizer.inherit(own) ? own.size() : 0;
  } catch (const InputError&) {
    return 0;
  } catch (const RunError&) {
    return 0;
  }
}

int64_t token_rows_in(const StoredTensors& tensors, const model::ModelSpec& model) {
  int64_t rows = 0;
  for (const std::string& module : {model.names.embedding, model.names.head}) {
    std::vector<std::string> names = spellings_of(module + ".weight", model.names);
    for (const char* ending : {".weight", ".base_layer.weight", ".token_adapter.base_layer.weight"})
      names.push_back(adapter_tensor_name(module + ending));
    for (const std::string& name : names) {
      const auto found = tensors.find(name);
      if (found != tensors.end() && !found->second.shape.empty()) rows = std::max(rows, found->second.shape.front());
    }
  }
  return rows;
}

bool needs_more_rows(const config::Config& config, const data::Tokenizer& tokenizer, const model::ModelSpec& model) {
  // What a stream holds is known too late, and fresh weights have no shape to keep.
  if (config.streams() || config.reinit_weights) return true;

  const auto lacks_row = [&](const std::string& token) { return tokenizer.id_of(token) >= model.vocab_size; };
  for (const auto* tokens : {&config.tokens, &config.special_tokens.additional, &config.eot_tokens}) {
    if (std::ranges::any_of(*tokens, lacks_row)) return true;
  }
  for (const auto& [role, token] : config.special_tokens.named) {
    if (lacks_row(token)) return true;
  }
  // A classifier's config.json names its padding token, which transformers wants inside the embedding.
  const std::optional<data::TokenId> padding = tokenizer.named_id("pad_token");
  return config.scores_text() && (padding ? padding : tokenizer.named_id("eos_token")) >= model.vocab_size;
}

}  // namespace drover::checkpoint
