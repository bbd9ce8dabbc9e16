// Alignment data: a record becomes a pair of documents, one labelled document, or a prompt.
#include <algorithm>

#include "base/log.h"
#include "data/format.h"
#include "data/prompt_replies_reader.h"
#include "data/record_templates.h"
#include "data/template_habits.h"

namespace drover::data {
namespace {

using Tokens = std::vector<TokenId>;

size_t shared_length(const Tokens& a, const Tokens& b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

// All after the prompt is trained, but for images. That is never the first token, and at least the last.
void add_document(const TokensAndImages& document, size_t prompt_length, Encoded& encoded) {
  const Tokens& ids = document.ids;
  encoded.second = static_cast<int32_t>(encoded.ids.size());
  for (size_t index = 0; index < ids.size(); ++index) {
    const bool is_trained = index > 0 && (index >= prompt_length || index + 1 == ids.size());
    encoded.ids.push_back(ids[index]);
    encoded.labels.push_back(is_trained ? ids[index] : not_trained);
  }
  for (const Image& image : images_within(document.images, {0, std::ssize(ids)}, encoded.second)) {
    std::fill_n(encoded.labels.begin() + image.tokens.first, image.tokens.count, not_trained);
    encoded.images.push_back(image);
  }
}

class AlignmentFormat : public Format {
 public:
  AlignmentFormat(const FormatInputs& inputs, config::DataKind kind)
      : codec_(inputs.codec),
        encoder_{inputs.codec, inputs.dataset},
        templates_(inputs.config, inputs.codec),
        kind_(kind),
        reader_(inputs.dataset, kind_, {.calls = codec_.chat ? call_form_of(*codec_.chat) : CallForm()}) {}

  PromptReplies read(const Record& record) const {
    return reader_.read(record, has_image_column(record, encoder_.dataset, codec_));
  }

  std::string_view name() const override {
    return kind_ == config::DataKind::pairs      ? "pairs"
           : kind_ == config::DataKind::labelled ? "labelled replies"
                                                 : "prompts";
  }

  void add_settings(Digest& key) const override {
    key.add_field(codec_.tokenizer.fingerprint()).add_field(codec_.chat ? codec_.chat->fingerprint() : "");
    key.add_field(std::to_string(codec_.tokenizer.named_id("eos_token").value_or(-1)));
    reader_.add_settings(key);
  }

  Encoded encode(const Record& record) const override {
    PromptReplies exchange = read_to_encode(record);
    Encoded encoded = kind_ == config::DataKind::prompts ? encode_for_rollout(exchange, record)
                                                         : encode_replies(exchange, record.place);
    encoded.remarks = exchange.remarks;
    if (!exchange.images) return encoded;
    exchange.images->require_all_shown();
    if (exchange.images->lacks_image()) encoded.remarks.push_back(Remark::absent_image);
    encoded.image_files = exchange.images->files();
    return encoded;
  }

  std::optional<Question> question(const Record& record) const override {
    PromptReplies exchange = read_to_encode(record);
    return encoder_.question(exchange, record.place);
  }

 private:
  PromptReplies read_to_encode(const Record& record) const {
    PromptReplies exchange = read(record);
    exchange.record = &record;
    if (!exchange.is_chat()) return exchange;
    exchange.chat = templates_.of(record);
    exchange.images = std::make_shared<RecordImages>(record, encoder_.dataset, codec_);
    return exchange;
  }

  Encoded encode_for_rollout(PromptReplies& exchange, const Record& record) const {
    const auto [ids, images] = encoder_.prompt(exchange, record.place);
    Encoded encoded = untrained({ids});
    encoded.images = images;
    encoded.record = Question{.prompt = exchange.prompt, .tools = exchange.tools}.stored_with(record);
    return encoded;
  }

  // A reply starts where its document's tokens part from the prompt's: in a pair, where the first of the two does.
  Encoded encode_replies(PromptReplies& exchange, const Place& place) const {
    const Tokens prompt = encoder_.prompt(exchange, place).ids;
    std::vector<TokensAndImages> documents;
    size_t shortest = prompt.size();
    for (const Json& reply : exchange.replies) {
      documents.push_back(encoder_.with_reply(exchange, reply, place));
      shortest = std::min(shortest, shared_length(prompt, documents.back().ids));
    }
    Encoded encoded{.seams = shortest < prompt.size() ? 1 : 0, .is_undesirable = exchange.is_undesirable};
    for (const TokensAndImages& document : documents) {
      if (document.ids.empty()) return {};
      add_document(document, kind_ == config::DataKind::pairs ? shortest : shared_length(prompt, document.ids),
                   encoded);
    }
    return encoded;
  }

  const TextCodec& codec_;
  PromptRepliesEncoder encoder_;
  RecordTemplates templates_;
  config::DataKind kind_;
  PromptRepliesReader reader_;
};

}  // namespace

std::unique_ptr<Format> prompts_format(const FormatInputs& inputs) {
  return std::make_unique<AlignmentFormat>(inputs, config::DataKind::prompts);
}

std::unique_ptr<Format> alignment_format(const FormatInputs& inputs, const Record& first) {
  auto format = std::make_unique<AlignmentFormat>(inputs, inputs.config.data_kind());
  if (inputs.dataset.type != config::DatasetType::automatic || !inputs.codec.chat) return format;
  const PromptReplies exchange = format->read(first);
  if (std::ranges::count(exchange.remarks, Remark::implicit_prompt) > 0) {
    log_warning(inputs.dataset.place.str() +
                ": both sides are whole texts, so they are trained without the model's chat template. Write each as a "
                "list of messages to use it, or set `type: user_defined.default` if plain text is meant.");
  } else if (!exchange.is_chat()) {
    warn_of_unused_template(inputs, "user_defined.default");
  }
  return format;
}

}  // namespace drover::data
