// Finds the prompt and the replies in a record of alignment data, in whichever layout it has them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/digest.h"
#include "config/preference_types.h"
#include "data/conversation.h"
#include "data/instruction_prompt.h"
#include "data/prompt_replies.h"

namespace drover::data {

class PromptRepliesReader {
 public:
  // `dataset` must outlive it.
  PromptRepliesReader(const config::DatasetConfig& dataset, config::DataKind kind, const ConversationOptions& options);

  void add_settings(Digest& key) const;
  // May be called from many threads at once. A record that `has_images` is a chat, even if its prompt is one text.
  PromptReplies read(const Record& record, bool has_images) const;

 private:
  struct ReplyField {
    std::string usual_name;  // Also the placeholder, and the end of the key that names another.
    std::optional<std::string> name;
    std::optional<PromptPattern> pattern;
  };

  static ReplyField reply_field(const std::string& usual_name, const std::optional<std::string>& name,
                                const std::optional<std::string>& format, const Place& place);

  std::optional<std::string> find_prompt_field(const Fields& fields) const;
  bool is_conversation(const std::string& field) const;
  Json text_or_messages(const Record& record, const std::string& field) const;
  Json read_reply(const Record& record, const ReplyField& field, const std::optional<std::string>& prompt_field) const;
  void read_replies(const Record& record, const std::optional<std::string>& prompt_field,
                    PromptReplies& exchange) const;
  Json read_chat_prompt(const Record& record, const std::string& field) const;
  void finish_chat(const Record& record, const std::optional<std::string>& prompt_field, PromptReplies& exchange) const;
  void finish_text(const Record& record, const std::optional<std::string>& prompt_field, PromptReplies& exchange) const;

  const config::DatasetConfig& dataset_;
  config::DataKind kind_;
  ConversationOptions options_;
  const config::TurnMarkup* markup_;  // Null unless the type has one.
  bool is_always_chat_;
  bool has_instruction_format_;  // Whether the dataset asks for `instruction_prompt_`, which otherwise is Alpaca's.
  std::optional<std::string> named_prompt_field_;
  std::vector<std::string> usual_prompt_fields_;
  std::optional<PromptPattern> prompt_pattern_;
  InstructionPrompt instruction_prompt_;
  ReplyField chosen_, rejected_, completion_;
  std::string label_field_;
};

}  // namespace drover::data
