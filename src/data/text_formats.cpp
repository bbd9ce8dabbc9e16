// The dataset types that need no chat template: prompts with answers, documents, and labelled segments.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "config/alpaca.h"
#include "data/field_account.h"
#include "data/format.h"
#include "data/instruction_prompt.h"
#include "data/tokenizer/windows.h"

namespace drover::data {
namespace {

// Encodes a whole text with the tokenizer's own opening tokens and one EOS.
class WholeTextEncoder {
 public:
  explicit WholeTextEncoder(const FormatInputs& inputs)
      : tokenizer_(inputs.codec.tokenizer),
        bos_(tokenizer_.named_id("bos_token")),
        eos_(tokenizer_.named_id("eos_token")),
        append_eos_(inputs.dataset.append_eos) {
    if (append_eos_ && !eos_) {
      throw InputError(inputs.dataset.place, "samples end with the EOS token, and the tokenizer has none",
                       "Set `eos_token` under `special_tokens`");
    }
  }

  void add_settings(Digest& key) const {
    key.add_field(tokenizer_.fingerprint());
    key.add_field(fmt::format("{} {} {}", bos_.value_or(-1), eos_.value_or(-1), append_eos_));
  }

  // The offsets are in order. What was added after the text stands for one more byte at its end.
  // A part from within a document gets no tokens before or after it.
  Encoding encode(std::string_view text, bool opens = true, bool ends = true) const {
    Encoding encoding = tokenizer_.encode(text, opens);
    auto& [ids, offsets] = encoding;
    const auto was_added = [&](size_t index) { return encoding.offsets[index].begin == encoding.offsets[index].end; };
    // A text may spell out a BOS or an EOS that the tokenizer adds too.
    if (ids.size() >= 2 && ids[0] == bos_ && ids[1] == bos_ && was_added(0)) {
      ids.erase(ids.begin());
      offsets.erase(offsets.begin());
    }
    if (ids.size() >= 2 && ids.back() == eos_ && ids[ids.size() - 2] == eos_ && was_added(ids.size() - 1)) {
      ids.pop_back();
      offsets.pop_back();
    }
    while (!ends && !ids.empty() && was_added(ids.size() - 1)) {
      ids.pop_back();
      offsets.pop_back();
    }
    if (ends && append_eos_ && (ids.empty() || ids.back() != eos_)) {
      ids.push_back(*eos_);
      offsets.emplace_back();
    }
    for (size_t index = ids.size(); index > 1 && was_added(index - 1); --index) {
      offsets[index - 1] = {text.size(), text.size() + 1};
    }
    return encoding;
  }

 private:
  const Tokenizer& tokenizer_;
  std::optional<TokenId> bos_;
  std::optional<TokenId> eos_;
  bool append_eos_;
};

class PromptFormat : public Format {
 public:
  PromptFormat(std::string_view name, config::CustomPrompt prompt, const FormatInputs& inputs)
      : name_(name),
        prompt_(std::move(prompt), inputs.dataset.place),
        encoder_(inputs),
        train_on_inputs_(inputs.config.train_on_inputs) {}

  std::string_view name() const override { return name_; }

  void add_settings(Digest& key) const override {
    encoder_.add_settings(key);
    const config::CustomPrompt& prompt = prompt_.settings();
    for (const std::string& setting :
         {prompt.system_prompt, prompt.system_format, prompt.field_system, prompt.field_instruction, prompt.field_input,
          prompt.field_output, *prompt.format, *prompt.no_input_format}) {
      key.add_field(setting);
    }
    key.add_field(fmt::to_string(train_on_inputs_));
  }

  Encoded encode(const Record& record) const override {
    std::vector<Remark> remarks;
    const std::string prompt = prompt_.write(record, remarks);
    const std::string output = Fields(record).text(
        prompt_.settings().field_output, "Add it, or name the answer's field with `field_output` under `type`");

    const Encoding encoding = encoder_.encode(prompt + output);
    Encoded encoded = untrained(encoding);
    train_span(encoding, {train_on_inputs_ ? 0 : prompt.size(), prompt.size() + output.size() + 1}, encoded);
    encoded.remarks = std::move(remarks);
    return encoded;
  }

  std::optional<Question> question(const Record& record) const override {
    std::vector<Remark> remarks;
    const std::string prompt = prompt_.write(record, remarks);
    return Question{.ids = encoder_.encode(prompt, true, false).ids,
                    .prompt = prompt,
                    .answer = Fields(record).text_or(prompt_.settings().field_output, "")};
  }

 private:
  std::string_view name_;
  InstructionPrompt prompt_;
  WholeTextEncoder encoder_;
  bool train_on_inputs_;
};

class CompletionFormat : public Format {
 public:
  explicit CompletionFormat(const FormatInputs& inputs)
      : encoder_(inputs), field_(inputs.dataset.field), row_length_(inputs.config.sequence_len) {}

  std::string_view name() const override { return "completion"; }

  void add_settings(Digest& key) const override {
    encoder_.add_settings(key);
    key.add_field(field_);
  }

  Encoded encode(const Record& record) const override {
    const std::string text = Fields(record).text(field_, "Add it, or name the text's field with `field`");
    Encoded encoded;
    int64_t line = record.place.line;
    size_t counted = 0;
    // Of the offsets, which take four times the room of the ids, only each sequence's line is kept.
    const auto keep = [&](const Encoding& tokens) {
      const size_t first = encoded.ids.size();
      encoded.ids.insert(encoded.ids.end(), tokens.ids.begin(), tokens.ids.end());
      for (size_t token = encoded.row_lines.size() * row_length_; token < encoded.ids.size(); token += row_length_) {
        const size_t start = std::clamp(tokens.offsets[token - first].begin, counted, text.size());
        if (record.is_plain_text) line += std::count(text.data() + counted, text.data() + start, '\n');
        counted = start;
        encoded.row_lines.push_back(line);
      }
    };
    tokenizing::encode_in_windows(
        text, [&](std::string_view part) { return encoder_.encode(part, record.opens_document, record.ends_document); },
        keep);
    encoded.labels = encoded.ids;
    return encoded;
  }

 private:
  WholeTextEncoder encoder_;
  std::string field_;
  size_t row_length_;
};

// The segments are the whole text: no token is added.
class SegmentsFormat : public Format {
 public:
  explicit SegmentsFormat(const FormatInputs& inputs)
      : tokenizer_(inputs.codec.tokenizer), train_on_inputs_(inputs.config.train_on_inputs) {}

  std::string_view name() const override { return "input_output"; }

  void add_settings(Digest& key) const override {
    key.add_field(tokenizer_.fingerprint()).add_field(fmt::to_string(train_on_inputs_));
  }

  Encoded encode(const Record& record) const override {
    constexpr std::string_view remedy = R"(Write {"segments": [{"label": true, "text": "..."}, ...]})";
    std::string text;
    std::vector<Span> trained;
    int64_t number = 0;
    const Fields fields(record);
    for (const Json& item : fields.list("segments", remedy)) {
      const Fields segment(item, record.place, fmt::format("segment {}", ++number));
      segment.get("label", remedy);
      note_other_fields(item, {"label", "text"}, "segments.", record);
      const size_t begin = text.size();
      text += segment.text("text", remedy);
      if (!*segment.flag("label") && !train_on_inputs_) continue;
      if (trained.empty() || trained.back().end != begin) trained.push_back({begin, begin});
      trained.back().end = text.size();
    }
    const Encoding encoding = tokenizer_.encode(text, false);
    Encoded encoded = untrained(encoding);
    for (const Span& span : trained) train_span(encoding, span, encoded);
    return encoded;
  }

 private:
  const Tokenizer& tokenizer_;
  bool train_on_inputs_;
};

}  // namespace

std::unique_ptr<Format> alpaca_format(const FormatInputs& inputs) {
  return std::make_unique<PromptFormat>("alpaca", *config::alpaca_prompt("instruct"), inputs);
}

std::unique_ptr<Format> custom_prompt_format(const FormatInputs& inputs) {
  return std::make_unique<PromptFormat>("custom prompt", inputs.dataset.custom, inputs);
}

std::unique_ptr<Format> prompt_completion_format(const FormatInputs& inputs) {
  const config::CustomPrompt prompt{.system_format = "",
                                    .field_instruction = inputs.dataset.field_prompt.value_or("prompt"),
                                    .field_output = inputs.dataset.field_completion.value_or("completion"),
                                    .format = "{instruction}"};
  warn_of_unused_template(inputs,
                          fmt::format(R"({{field_instruction: {}, field_output: {}, format: "{{instruction}}"}})",
                                      prompt.field_instruction, prompt.field_output));
  return std::make_unique<PromptFormat>("prompt and completion", prompt, inputs);
}

std::unique_ptr<Format> completion_format(const FormatInputs& inputs) {
  return std::make_unique<CompletionFormat>(inputs);
}

std::unique_ptr<Format> segments_format(const FormatInputs& inputs) { return std::make_unique<SegmentsFormat>(inputs); }

}  // namespace drover::data
