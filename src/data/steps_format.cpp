// `stepwise_supervised`: a prompt and the steps of a solution, each labelled 1 if it is right and 0 if not.
#include <fmt/format.h>

#include "data/format.h"

namespace drover::data {
namespace {

// The parts are tokenized apart, so that a step ends with the same token whatever follows it.
class StepsFormat : public Format {
 public:
  explicit StepsFormat(const FormatInputs& inputs)
      : tokenizer_(inputs.codec.tokenizer), dataset_(inputs.dataset), bos_(tokenizer_.named_id("bos_token")) {}

  std::string_view name() const override { return "stepwise_supervised"; }

  void add_settings(Digest& key) const override {
    key.add_field(tokenizer_.fingerprint()).add_field(dataset_.step_separator);
    key.add_field(fmt::format("{} {} {}", bos_.value_or(-1), dataset_.max_completion_length.value_or(-1),
                              dataset_.train_on_last_step_only));
  }

  Encoded encode(const Record& record) const override {
    constexpr std::string_view remedy =
        R"(Write {"prompt": "...", "completions": ["...", ...], "labels": [true, ...]})";
    const Fields fields(record);
    const Json& steps = fields.list("completions", remedy);
    const Json& labels = fields.list("labels", remedy);
    if (labels.size() != steps.size()) {
      throw fields.bad_field("labels",
                             fmt::format("has {} items, and `completions` has {}", labels.size(), steps.size()),
                             "Give one for each step");
    }
    Encoded encoded;
    if (bos_) encoded = {{*bos_}, {not_trained}};
    append(fields.text("prompt", remedy), encoded);
    const int64_t prompt_tokens = std::ssize(encoded.ids);
    for (size_t index = 0; index < steps.size(); ++index) {
      const Json pair = {{"completions", steps[index]}, {"labels", labels[index]}};
      const Fields step(pair, record.place, fmt::format("step {}", index + 1));
      step.get("labels", remedy);
      const size_t before = encoded.ids.size();
      append(step.text("completions", remedy), encoded);
      append(dataset_.step_separator, encoded);
      if (encoded.ids.size() == before)
        throw step.bad_field("completions", "has no token to carry its label", "Remove it, or set a `step_separator`");
      const bool is_right = *step.flag("labels");
      if (!dataset_.train_on_last_step_only || index + 1 == steps.size()) encoded.labels.back() = is_right ? 1 : 0;
    }
    if (const auto most = dataset_.max_completion_length; most && std::ssize(encoded.ids) - prompt_tokens > *most) {
      encoded.ids.resize(prompt_tokens + *most);
      encoded.labels.resize(encoded.ids.size());
    }
    return encoded;
  }

 private:
  void append(std::string_view text, Encoded& encoded) const {
    const std::vector<TokenId> ids = tokenizer_.encode(text, false).ids;
    encoded.ids.insert(encoded.ids.end(), ids.begin(), ids.end());
    encoded.labels.resize(encoded.ids.size(), not_trained);
  }

  const Tokenizer& tokenizer_;
  const config::DatasetConfig& dataset_;
  std::optional<TokenId> bos_;
};

}  // namespace

std::unique_ptr<Format> steps_format(const FormatInputs& inputs) { return std::make_unique<StepsFormat>(inputs); }

}  // namespace drover::data
