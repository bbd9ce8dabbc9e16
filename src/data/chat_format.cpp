// The dataset type chat_template: one rendering of the whole conversation, with the chosen turns trained.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "data/conversation.h"
#include "data/field_account.h"
#include "data/format.h"
#include "data/prompt_replies.h"
#include "data/record_images.h"
#include "data/record_templates.h"
#include "data/template_habits.h"

namespace drover::data {
namespace {

// The tokens [begin, end) that close a turn.
struct TurnEnding {
  size_t begin = 0;
  size_t end = 0;
};

void train_ending(const TurnEnding& ending, Encoded& encoded) {
  for (size_t index = ending.begin; index < ending.end; ++index) encoded.labels[index] = encoded.ids[index];
}

class ChatFormat : public Format {
 public:
  explicit ChatFormat(const FormatInputs& inputs)
      : dataset_(inputs.dataset),
        encoder_{inputs.codec, inputs.dataset},
        tokenizer_(inputs.codec.tokenizer),
        chat_(inputs.codec.required_chat(inputs.dataset.place)),
        templates_(inputs.config, inputs.codec),
        options_{.train_all_roles = inputs.config.train_on_inputs, .calls = call_form_of(chat_), .reads_masks = true},
        stop_ids_(inputs.codec.turn_ending_ids()) {
    check_roles_to_train(dataset_);
  }

  std::string_view name() const override { return "chat_template"; }

  void add_settings(Digest& key) const override {
    key.add_field(tokenizer_.fingerprint()).add_field(chat_.fingerprint());
    key.add_field(fmt::format("{} {:?} {:?} {} {} {} {} {}", stop_ids_, dataset_.field_messages.value_or(""),
                              dataset_.field_tools, dataset_.message_property_mappings, dataset_.roles,
                              dataset_.roles_to_train, static_cast<int>(dataset_.train_on_eos),
                              options_.train_all_roles));
    key.add_field(fmt::format("{:?} {:?} {:?} {} {}", dataset_.message_field_training, dataset_.field_thinking,
                              dataset_.template_thinking_key, dataset_.split_thinking, dataset_.drop_system_message));
    if (dataset_.custom.field_system != config::CustomPrompt().field_system)
      key.add_field(dataset_.custom.field_system);
    if (dataset_.field_prompt || dataset_.field_completion)
      key.add_field(dataset_.field_prompt.value_or("")).add_field(dataset_.field_completion.value_or(""));
  }

  Encoded encode(const Record& record) const override {
    Conversation conversation = read_conversation(record, dataset_, options_);
    if (conversation.messages.empty()) return {};
    RecordImages images(record, dataset_, encoder_.codec);
    conversation.messages = images.for_template(std::move(conversation.messages));
    images.require_all_shown();
    const std::shared_ptr<const ChatTemplate> chat = templates_.of(record);
    const RenderedChat rendered = chat->render(conversation.messages, conversation.tools, false, record.place);
    mark_shown_fields(*chat, conversation.messages, conversation.tools, false, rendered, record);
    // The template writes every special token itself.
    const Encoding encoding = tokenizer_.encode(rendered.text, false);
    Encoded encoded = untrained(encoding);

    const config::TrainOnEos train_on_eos = dataset_.train_on_eos;
    bool unended = false;
    TurnEnding last_ending;
    for (size_t index = 0; index < rendered.turns.size(); ++index) {
      const std::optional<RenderedTurn>& turn = rendered.turns[index];
      const Json& message = conversation.messages[index];
      // Training a turn whose call is missing would teach the model to answer with nothing.
      if (!turn || (message.contains("tool_calls") && turn->body.begin == turn->body.end)) continue;

      const bool trained = conversation.trained[index];
      const std::optional<TurnEnding> ending = find_ending(rendered.text, encoding, *turn);
      if (trained) train_span(encoding, turn->body, encoded);
      if (!ending) {
        unended = unended || (trained && message["role"] == "assistant");
        continue;
      }
      if (trained) last_ending = *ending;
      if (train_on_eos == config::TrainOnEos::all || (train_on_eos == config::TrainOnEos::turn && trained)) {
        train_ending(*ending, encoded);
      }
    }
    if (train_on_eos == config::TrainOnEos::last) train_ending(last_ending, encoded);
    if (leaves_out(chat_, conversation.messages, conversation.tools, rendered, dataset_))
      encoded.remarks.push_back(Remark::left_out);
    if (unended && train_on_eos != config::TrainOnEos::none) encoded.remarks.push_back(Remark::no_end_of_turn);
    encoded.images = images.expand(encoded.ids, &encoded.labels);
    encoded.image_files = images.files();
    if (images.lacks_image()) encoded.remarks.push_back(Remark::absent_image);
    return encoded;
  }

  std::optional<Question> question(const Record& record) const override {
    Conversation conversation = read_conversation(record, dataset_, options_);
    PromptReplies exchange{.prompt = std::move(conversation.messages),
                           .tools = conversation.tools,
                           .chat = templates_.of(record),
                           .images = std::make_shared<RecordImages>(record, dataset_, encoder_.codec)};
    if (Json& messages = exchange.prompt; !messages.empty() && messages.back().at("role") == "assistant") {
      exchange.answer = Json::array({messages.back()});
      messages.erase(messages.size() - 1);
    }
    return encoder_.question(exchange, record.place);
  }

 private:
  // The first stop token after the turn's body, with the white space before it: the model has to write that too.
  // It may open the next turn, as Gemma 4's does after a tool call.
  std::optional<TurnEnding> find_ending(std::string_view text, const Encoding& encoding,
                                        const RenderedTurn& turn) const {
    const std::vector<Span>& offsets = encoding.offsets;
    size_t begin = std::ranges::lower_bound(offsets, turn.body.end, {}, &Span::begin) - offsets.begin();
    const size_t end = std::max(turn.end, turn.body.end + 1);
    for (size_t index = begin; index < offsets.size() && offsets[index].begin < end; ++index) {
      if (std::ranges::find(stop_ids_, encoding.ids[index]) != stop_ids_.end()) return TurnEnding{begin, index + 1};
      const bool is_blank = text.find_first_not_of(" \t\r\n", offsets[index].begin) >= offsets[index].end;
      if (!is_blank) begin = index + 1;
    }
    return std::nullopt;
  }

  const config::DatasetConfig& dataset_;
  PromptRepliesEncoder encoder_;
  const Tokenizer& tokenizer_;
  const ChatTemplate& chat_;
  RecordTemplates templates_;
  ConversationOptions options_;
  std::vector<TokenId> stop_ids_;
};

}  // namespace

std::unique_ptr<Format> chat_format(const FormatInputs& inputs) { return std::make_unique<ChatFormat>(inputs); }

}  // namespace drover::data
