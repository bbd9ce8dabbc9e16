// The post-processors of tokenizer.json, for single texts.
#include "data/tokenizer/post_processor.h"

#include <fmt/format.h>

#include "data/tokenizer/limits.h"

namespace drover::data::tokenizing {
namespace {

TokenId read_id(const Setting& setting, int64_t vocabulary_size) {
  if (setting.count() >= vocabulary_size) setting.reject("is an id outside the vocabulary");
  return setting.count();
}

TokenId read_token_and_id(const Setting& setting, int64_t vocabulary_size) {
  const std::vector<Setting> pair = setting.items();
  if (pair.size() != 2) setting.reject("must hold a token and its id");
  return read_id(pair[1], vocabulary_size);
}

PostProcessor read_template(const Setting& step, int64_t vocabulary_size) {
  PostProcessor result;
  int texts = 0;
  const auto check_count = [&](size_t count) {
    if (count <= max_template_tokens) return;
    step["single"].reject(fmt::format("adds more than {} tokens", max_template_tokens));
  };
  const std::vector<Setting> pieces = step["single"].items();
  if (!pieces.empty()) check_count(pieces.size() - 1);  // One is the text.
  for (const Setting& piece : pieces) {
    if (piece.has("Sequence")) {
      ++texts;
      continue;
    }
    for (const Setting& id : step["special_tokens"][piece["SpecialToken"]["id"].text()]["ids"].items()) {
      (texts == 0 ? result.before : result.after).push_back(read_id(id, vocabulary_size));
    }
    check_count(result.before.size() + result.after.size());
  }
  if (texts != 1) step["single"].reject("must hold the text exactly once");
  return result;
}

}  // namespace

PostProcessor read_post_processor(const Setting& setting, int64_t vocabulary_size) {
  std::optional<PostProcessor> result;
  for (const Setting& step : steps_of(setting, "processors")) {
    const std::string type = step["type"].text();
    if (type == "ByteLevel") continue;  // It only trims spaces from offsets, and ours keep them.
    if (result) step["type"].reject_as_unsupported("at most one post-processor that adds tokens");
    if (type == "TemplateProcessing") {
      result = read_template(step, vocabulary_size);
    } else if (type == "RobertaProcessing" || type == "BertProcessing") {
      result = {{read_token_and_id(step["cls"], vocabulary_size)}, {read_token_and_id(step["sep"], vocabulary_size)}};
    } else {
      step["type"].reject_as_unsupported("ByteLevel, TemplateProcessing, RobertaProcessing or BertProcessing");
    }
  }
  return result.value_or(PostProcessor{});
}

}  // namespace drover::data::tokenizing
