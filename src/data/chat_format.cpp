// The dataset type chat_template: one rendering of the whole conversation, with the chosen turns trained.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "data/conversation.h"
#include "data/format.h"

namespace drover {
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
        tokenizer_(inputs.codec.tokenizer),
        chat_(inputs.codec.required_chat(inputs.dataset.place)),
        options_{inputs.config.train_on_inputs, mentions(chat_.source(), "tool_calls")},
        shows_tools_(mentions(chat_.source(), "tools")),
        stop_ids_(inputs.codec.end_of_turn_ids) {
    check_roles_to_train(dataset_);
    if (const std::optional<TokenId> eos = tokenizer_.named_id("eos_token")) stop_ids_.push_back(*eos);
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
    if (dataset_.custom.field_system != CustomPrompt().field_system) key.add_field(dataset_.custom.field_system);
  }

  Encoded encode(const Record& record) const override {
    const Conversation conversation = read_conversation(record, dataset_, options_);
    if (conversation.messages.empty()) return {};
    const RenderedChat rendered = chat_.render(conversation.messages, conversation.tools, false, record.place);
    // The template writes every special token itself.
    const Encoding encoding = tokenizer_.encode(rendered.text, false);
    Encoded encoded = untrained(encoding);

    const TrainOnEos train_on_eos = dataset_.train_on_eos;
    bool left_out = !conversation.tools.is_null() && !shows_tools_;
    bool unended = false;
    TurnEnding last_ending;
    for (size_t index = 0; index < rendered.turns.size(); ++index) {
      const std::optional<RenderedTurn>& turn = rendered.turns[index];
      const Json& message = conversation.messages[index];
      const bool loses_call = !options_.template_shows_calls && message.contains("tool_calls");
      left_out =
          left_out || loses_call || loses_reasoning(message, rendered.text) || (!turn && message["content"] != "");
      // Training a turn whose call is missing would teach the model to answer with nothing.
      if (!turn || (loses_call && turn->body.begin == turn->body.end)) continue;

      const bool trained = conversation.trained[index];
      const std::optional<TurnEnding> ending = find_ending(rendered.text, encoding, *turn);
      if (trained) train_span(encoding, turn->body, encoded);
      if (!ending) {
        unended = unended || (trained && message["role"] == "assistant");
        continue;
      }
      if (trained) last_ending = *ending;
      if (train_on_eos == TrainOnEos::all || (train_on_eos == TrainOnEos::turn && trained)) {
        train_ending(*ending, encoded);
      }
    }
    if (train_on_eos == TrainOnEos::last) train_ending(last_ending, encoded);
    if (left_out) encoded.remarks.push_back(Remark::left_out);
    if (unended && train_on_eos != TrainOnEos::none) encoded.remarks.push_back(Remark::no_end_of_turn);
    return encoded;
  }

 private:
  // Many templates show only the last answer's, and each reads one of these names.
  bool loses_reasoning(const Json& message, std::string_view text) const {
    const std::array keys = {dataset_.template_thinking_key.c_str(), "reasoning_content", "reasoning", "thinking"};
    return std::ranges::any_of(keys, [&](const char* key) {
      if (!message.contains(key) || !message[key].is_string()) return false;
      const std::string_view reasoning = message[key].get_ref<const std::string&>();
      const size_t first = reasoning.find_first_not_of(" \t\r\n");
      return first != std::string_view::npos &&
             text.find(reasoning.substr(first, reasoning.find_last_not_of(" \t\r\n") + 1 - first)) ==
                 std::string_view::npos;
    });
  }

  // The first stop token after the turn's body, with the white space before it: the model has to write that too.
  std::optional<TurnEnding> find_ending(std::string_view text, const Encoding& encoding,
                                        const RenderedTurn& turn) const {
    const std::vector<Span>& offsets = encoding.offsets;
    size_t begin = std::ranges::lower_bound(offsets, turn.body.end, {}, &Span::begin) - offsets.begin();
    for (size_t index = begin; index < offsets.size() && offsets[index].begin < turn.end; ++index) {
      if (std::ranges::find(stop_ids_, encoding.ids[index]) != stop_ids_.end()) return TurnEnding{begin, index + 1};
      const bool is_blank = text.find_first_not_of(" \t\r\n", offsets[index].begin) >= offsets[index].end;
      if (!is_blank) begin = index + 1;
    }
    return std::nullopt;
  }

  const DatasetConfig& dataset_;
  const Tokenizer& tokenizer_;
  const ChatTemplate& chat_;
  ConversationOptions options_;
  bool shows_tools_;
  std::vector<TokenId> stop_ids_;
};

}  // namespace

std::unique_ptr<Format> chat_format(const FormatInputs& inputs) { return std::make_unique<ChatFormat>(inputs); }

}  // namespace drover
