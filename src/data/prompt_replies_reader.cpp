#include "data/prompt_replies_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "config/alpaca.h"
#include "config/table.h"
#include "data/field_account.h"
#include "data/files/json_text.h"
#include "data/implicit_prompt.h"
#include "data/nested_json.h"
#include "data/tools.h"

namespace drover::data {
namespace {

constexpr std::string_view prompt_remedy = "Add it, or name the prompt's field with `field_prompt`";

// A custom prompt's own key wins over the dataset's.
std::optional<std::string> either(const std::optional<std::string>& first, const std::optional<std::string>& second) {
  return first ? first : second;
}

bool has_instruction_format(const config::DatasetConfig& dataset) {
  const config::CustomPrompt &custom = dataset.custom, usual;
  return dataset.type == config::DatasetType::alpaca ||
         (!custom.prompt_format &&
          (custom.format || custom.no_input_format || custom.field_instruction != usual.field_instruction ||
           custom.field_input != usual.field_input || !custom.system_prompt.empty()));
}

config::CustomPrompt instruction_settings(const config::DatasetConfig& dataset,
                                          const std::optional<std::string>& prompt_field) {
  const bool is_custom = dataset.type == config::DatasetType::custom && has_instruction_format(dataset);
  config::CustomPrompt settings = is_custom ? dataset.custom : *config::alpaca_prompt("instruct");
  settings.field_instruction = prompt_field.value_or(settings.field_instruction);
  settings.field_system = dataset.custom.field_system;
  return settings;
}

std::vector<std::string> usual_prompt_fields(const config::DatasetConfig& dataset) {
  if (config::markup_of(dataset.type_name) != nullptr)
    return config::split(config::layout_of(dataset.type_name)->prompt_fields);
  if (dataset.type_name.ends_with(".argilla_chat")) return {};
  return {"prompt", "messages", "conversations", "instruction", "question", "input", "query", "contents"};
}

// The first of `names` that the record has.
std::optional<std::string> first_present(const Fields& fields, const std::vector<std::string>& names) {
  const auto found = std::ranges::find_if(names, [&](const std::string& name) { return fields.find(name) != nullptr; });
  return found != names.end() ? std::optional(*found) : std::nullopt;
}

// TRL's name first, and then those of Axolotl, OpenAI, LlamaFactory and ms-swift.
std::vector<std::string> names_of_reply(const std::string& usual, bool has_rejected) {
  if (usual == "rejected") return {usual, "rejected_response", "rejected_messages", "non_preferred_output"};
  std::vector<std::string> names = {usual, usual + "_response"};
  if (usual == "chosen") names.emplace_back("preferred_output");
  if (usual == "completion" || has_rejected) names.insert(names.end(), {"response", "output"});
  return names;
}

// OpenAI's preference data keeps the messages and the tools together under `input`.
bool is_request(const Json& value) { return value.is_object() && value.contains("messages"); }

// ms-swift's `messages` and `rejected_messages` each hold the prompt too.
bool has_two_conversations(const Fields& fields) {
  return fields.find("messages") != nullptr && !is_blank(fields.find("rejected_messages"));
}

// A conversation's last answer is a reply, unless the replies go on from it with a new question.
bool ends_with_own_reply(const PromptReplies& exchange) {
  const auto goes_on = [&](const Json& reply) {
    return reply[0].at("role") == "user" && std::ranges::count(exchange.prompt, reply[0]) == 0;
  };
  return exchange.prompt.back().at("role") == "assistant" && std::ranges::none_of(exchange.replies, goes_on);
}

void note_lost_turns(const Json& messages, const std::string& field, const PromptReplies& exchange,
                     const Record& record) {
  for (const Json& message : messages) {
    const auto has_it = [&](const Json& kept) {
      return std::ranges::any_of(kept, [&](const Json& other) { return other.at("content") == message.at("content"); });
    };
    if (!has_it(exchange.prompt) && std::ranges::none_of(exchange.replies, has_it))
      note_field(field + "." + message.at("role").get<std::string>(), message.at("content"), record);
  }
}

// Gemini's two `completions`, the one with the higher score first.
std::vector<Json> by_score(const Record& record) {
  constexpr std::string_view remedy = R"(Write two of {"score": 1, "completion": {...}}, with different scores)";
  const Fields fields(record);
  std::map<Json, Json, std::greater<>> ranked;
  const Json& items = fields.list("completions", remedy);
  for (const Json& item : items) {
    const Fields scored(item, record.place, "an item of `completions`");
    const Json score = with_plain_numbers(scored.get("score", remedy), record.place);
    if (!score.is_number()) throw scored.bad_field("score", "is not a number", remedy);
    ranked[score] = scored.get("completion", remedy);
    note_other_fields(item, {"score", "completion"}, "completions.", record);
  }
  if (items.size() != 2 || ranked.size() != 2)
    throw fields.bad_field("completions", "shows no preference of one over another", remedy);
  return {ranked.begin()->second, ranked.rbegin()->second};
}

bool is_list(const Json& value) { return value.is_array(); }

// Each message as a turn, apart from an assistant's header that the prompt has already written.
std::string with_markup(const config::TurnMarkup& markup, const Json& messages, bool is_opened, const Place& place) {
  std::string text;
  for (const Json& message : messages) {
    const std::string role = message.at("role");
    if (message.contains("tool_calls") || !message.at("content").is_string() ||
        (is_opened && text.empty() && role != "assistant")) {
      throw InputError(place, fmt::format("`type: {}.*` takes a prompt and an assistant's reply, in text", markup.name),
                       "Use `type: chat_template` for other conversations");
    }
    if (!text.empty()) text += markup.between_turns;
    if (!is_opened || !text.empty()) text += fmt::format("{}{}{}", markup.before_role, role, markup.after_role);
    text += fmt::format("{}{}", message.at("content").get<std::string>(), markup.end_of_turn);
  }
  return text;
}

void write_with_markup(const config::TurnMarkup& markup, const Place& place, PromptReplies& exchange) {
  exchange.prompt = fmt::format("{}{}{}assistant{}", with_markup(markup, exchange.prompt, false, place),
                                markup.between_turns, markup.before_role, markup.after_role);
  for (Json& reply : exchange.replies) reply = with_markup(markup, reply, true, place);
}

}  // namespace

PromptRepliesReader::PromptRepliesReader(const config::DatasetConfig& dataset, config::DataKind kind,
                                         const ConversationOptions& options)
    : dataset_(dataset),
      kind_(kind),
      options_(options),
      markup_(config::markup_of(dataset.type_name)),
      is_always_chat_(dataset.type == config::DatasetType::chat_template ||
                      config::is_templated_preference_type(dataset.type_name) || markup_ != nullptr ||
                      dataset.field_messages),
      has_instruction_format_(has_instruction_format(dataset)),
      named_prompt_field_(either(either(dataset.custom.field_prompt, dataset.field_prompt), dataset.field_messages)),
      usual_prompt_fields_(usual_prompt_fields(dataset)),
      instruction_prompt_(instruction_settings(dataset, named_prompt_field_), dataset.place),
      chosen_(reply_field("chosen", either(dataset.custom.field_chosen, dataset.field_chosen),
                          dataset.custom.chosen_format, dataset.place)),
      rejected_(reply_field("rejected", either(dataset.custom.field_rejected, dataset.field_rejected),
                            dataset.custom.rejected_format, dataset.place)),
      completion_(reply_field("completion", either(dataset.custom.field_completion, dataset.field_completion),
                              dataset.custom.completion_format, dataset.place)),
      label_field_(either(dataset.custom.field_label, dataset.field_label).value_or("label")) {
  if (const std::optional<std::string>& format = dataset.custom.prompt_format) {
    prompt_pattern_ = PromptPattern(*format, {"prompt", "system"}, "prompt_format", dataset.place);
  }
}

PromptRepliesReader::ReplyField PromptRepliesReader::reply_field(const std::string& usual_name,
                                                                 const std::optional<std::string>& name,
                                                                 const std::optional<std::string>& format,
                                                                 const Place& place) {
  ReplyField field{usual_name, name};
  if (format) field.pattern = PromptPattern(*format, {usual_name}, usual_name + "_format", place);
  return field;
}

void PromptRepliesReader::add_settings(Digest& key) const {
  const config::CustomPrompt &custom = dataset_.custom, &instruction = instruction_prompt_.settings();
  for (const std::optional<std::string>& setting :
       {named_prompt_field_, dataset_.field_messages, chosen_.name, rejected_.name, completion_.name,
        custom.prompt_format, custom.chosen_format, custom.rejected_format, custom.completion_format,
        instruction.format, instruction.no_input_format}) {
    key.add_field(setting.value_or(""));
  }
  for (const std::string& setting :
       {dataset_.type_name, label_field_, custom.system_prompt, custom.field_system, instruction.system_format,
        instruction.field_instruction, instruction.field_input, dataset_.field_tools, dataset_.field_thinking,
        dataset_.template_thinking_key, dataset_.message_field_training}) {
    key.add_field(setting);
  }
  key.add_field(fmt::format("{} {} {} {} {} {}", static_cast<int>(dataset_.type), has_instruction_format_,
                            dataset_.message_property_mappings, dataset_.roles, dataset_.split_thinking,
                            dataset_.drop_system_message));
}

PromptReplies PromptRepliesReader::read(const Record& record, bool has_images) const {
  const Fields fields(record);
  const std::optional<std::string> prompt_field = find_prompt_field(fields);
  PromptReplies exchange;
  read_replies(record, prompt_field, exchange);
  const bool has_messages = std::ranges::any_of(exchange.replies, is_list);
  // Two texts may hold their prompt; one may not, and nor may those that are to be set in turns or in a format.
  const bool are_whole_texts =
      exchange.replies.size() == 2 && !is_always_chat_ && !chosen_.pattern && !rejected_.pattern;
  if (!prompt_field && !has_messages && !are_whole_texts) {
    fields.get(usual_prompt_fields_.empty() ? "prompt" : usual_prompt_fields_.front(), prompt_remedy);
    throw InputError(record.place,
                     fmt::format("`type: {}` takes whole conversations, and the record has text", dataset_.type_name),
                     "Write each reply as a list of messages, or name the prompt's field with `field_prompt`");
  }
  const bool has_format =
      has_instruction_format_ || prompt_pattern_ || chosen_.pattern || rejected_.pattern || completion_.pattern;
  if (prompt_field) fields.get(*prompt_field, prompt_remedy);
  const auto prompt_is_chat = [&] {
    return prompt_field && (has_images || is_conversation(*prompt_field) || prompt_field == "query" ||
                            text_or_written_messages(record, *prompt_field, dataset_).is_structured());
  };
  if (!has_format && (is_always_chat_ || has_messages || prompt_is_chat())) {
    finish_chat(record, prompt_field, exchange);
  } else if (has_messages) {
    throw InputError(record.place, "a reply is a list of messages, and the dataset's formats are for text",
                     "Remove the formats, or use `type: chat_template`");
  } else {
    finish_text(record, prompt_field, exchange);
  }
  if (!exchange.replies.empty()) exchange.answer = exchange.is_undesirable ? Json() : exchange.replies.front();
  if (kind_ == config::DataKind::prompts) exchange.replies.clear();
  return exchange;
}

std::optional<std::string> PromptRepliesReader::find_prompt_field(const Fields& fields) const {
  if (named_prompt_field_) return named_prompt_field_;
  if (has_instruction_format_) return instruction_prompt_.settings().field_instruction;
  if (prompt_pattern_) return "prompt";
  if (has_two_conversations(fields)) return std::nullopt;
  return first_present(fields, usual_prompt_fields_);
}

bool PromptRepliesReader::is_conversation(const std::string& field) const {
  return field == "messages" || field == "conversations" || field == "contents" || field == dataset_.field_messages;
}

Json PromptRepliesReader::text_or_messages(const Record& record, const std::string& field) const {
  Json value = text_or_written_messages(record, field, dataset_);
  if (value.is_string()) return value;
  if (is_request(value)) {
    note_other_fields(value, {"messages", "functions", dataset_.field_tools}, field + ".", record);
    value = Json(value["messages"]);
  }
  if (value.empty()) throw Fields(record).bad_field(field, "has no message", "Fill it in, or remove the record");
  return read_messages(value, field, record, dataset_, options_);
}

Json PromptRepliesReader::read_reply(const Record& record, const ReplyField& field,
                                     const std::optional<std::string>& prompt_field) const {
  const Fields fields(record);
  const bool has_rejected = fields.find("rejected_response") != nullptr;
  std::optional<std::string> found =
      field.name ? field.name : first_present(fields, names_of_reply(field.usual_name, has_rejected));
  if (!found && &field == &chosen_ && has_two_conversations(fields)) found = "messages";
  // LlamaFactory and ms-swift leave KTO's reply, and ms-swift the chosen one, at the end of the conversation.
  const bool may_end_conversation = &field == &completion_ || (&field == &chosen_ && has_rejected);
  if (!found && may_end_conversation && prompt_field && is_conversation(*prompt_field) &&
      fields.find(*prompt_field) != nullptr) {
    const Json messages = text_or_messages(record, *prompt_field);
    if (messages.is_array() && messages.back().at("role") == "assistant") return Json::array({messages.back()});
  }
  const std::string name = found.value_or(field.usual_name);
  const std::string remedy = fmt::format("Add it, or name the reply's field with `field_{}`", field.usual_name);
  if (field.pattern) return field.pattern->fill({fields.text(name, remedy)});
  fields.get(name, remedy);
  return text_or_messages(record, name);
}

void PromptRepliesReader::read_replies(const Record& record, const std::optional<std::string>& prompt_field,
                                       PromptReplies& exchange) const {
  const Fields fields(record);
  const bool has_pair = chosen_.name || first_present(fields, {"chosen", "chosen_response", "preferred_output",
                                                               "rejected_response", "rejected_messages"});
  if (kind_ != config::DataKind::prompts && !has_pair && prompt_field == "contents" &&
      fields.find("completions") != nullptr) {
    for (const Json& reply : by_score(record))
      exchange.replies.push_back(read_messages(reply, "completions", record, dataset_, options_));
  } else if (kind_ == config::DataKind::labelled &&
             (!has_pair || completion_.name || fields.find("completion") != nullptr)) {
    exchange.replies.push_back(read_reply(record, completion_, prompt_field));
    const bool is_tagged = label_field_ == "label" && first_present(fields, {"label", "kto_tag"}) == "kto_tag";
    const std::string label = is_tagged ? "kto_tag" : label_field_;
    fields.get(label, "Add it as true or false, or name its field with `field_label`");
    exchange.is_undesirable = !*fields.flag(label);
  } else if (kind_ != config::DataKind::prompts || (has_pair && !prompt_field)) {
    exchange.replies.push_back(read_reply(record, chosen_, prompt_field));
    exchange.replies.push_back(read_reply(record, rejected_, prompt_field));
  }
}

Json PromptRepliesReader::read_chat_prompt(const Record& record, const std::string& field) const {
  Json prompt = text_or_messages(record, field);
  if (prompt.is_string()) {
    const std::string text = prompt;
    if (!is_conversation(field) || !text.starts_with("[{")) {
      prompt = read_history(record);
      prompt.push_back(one_turn("user", question_of(Fields(record), field))[0]);
      return prompt;
    }
    // In this field it can only be messages, so what is wrong with them is said.
    prompt = read_messages(parse_json(text, record.place, "`" + field + "`"), field, record, dataset_, options_);
  }
  return prompt;
}

void PromptRepliesReader::finish_chat(const Record& record, const std::optional<std::string>& prompt_field,
                                      PromptReplies& exchange) const {
  Json& prompt = exchange.prompt;
  prompt = prompt_field ? read_chat_prompt(record, *prompt_field) : Json::array();
  for (Json& reply : exchange.replies) {
    if (reply.is_string()) reply = one_turn("assistant", reply.get<std::string>());
  }
  const PromptReplies written = exchange;
  if (prompt_field && is_conversation(*prompt_field) && ends_with_own_reply(exchange)) {
    exchange.answer = markup_ != nullptr ? prompt.back().at("content") : Json::array({prompt.back()});
    prompt.erase(prompt.size() - 1);
  }
  take_prompt_from_conversations(exchange);
  note_lost_turns(written.prompt, prompt_field.value_or(""), exchange, record);
  for (size_t index = 0; index < written.replies.size(); ++index) {
    const char* field = written.replies.size() == 1 ? "completion" : index == 0 ? "chosen" : "rejected";
    note_lost_turns(written.replies[index], field, exchange, record);
  }
  if (prompt.empty()) exchange.remarks.push_back(Remark::no_prompt);

  const bool has_system = !prompt.empty() && prompt[0].at("role") == "system";
  if (dataset_.drop_system_message) Fields(record).use(dataset_.custom.field_system);
  if (has_system && dataset_.drop_system_message) prompt.erase(0);
  if (!has_system && !dataset_.drop_system_message && !prompt.empty()) {
    const std::string system = read_system(record, dataset_);
    if (!system.empty()) prompt.insert(prompt.begin(), one_turn("system", system)[0]);
  }
  if (markup_ != nullptr) return write_with_markup(*markup_, record.place, exchange);
  const Json* request = prompt_field ? Fields(record).find(*prompt_field) : nullptr;
  exchange.tools = request != nullptr && is_request(*request)
                       ? read_tools({*request, record.place}, dataset_.field_tools)
                       : read_tools(record, dataset_.field_tools);
}

void PromptRepliesReader::finish_text(const Record& record, const std::optional<std::string>& prompt_field,
                                      PromptReplies& exchange) const {
  const Fields fields(record);
  if (has_instruction_format_ || (prompt_field == "instruction" && !named_prompt_field_)) {
    exchange.prompt = instruction_prompt_.write(record, exchange.remarks);
    return;
  }
  const std::string system = fields.text_or(dataset_.custom.field_system, dataset_.custom.system_prompt);
  if (!prompt_field) {
    take_prompt_from_texts(exchange);
  } else if (prompt_pattern_) {
    exchange.prompt = prompt_pattern_->fill({fields.text(*prompt_field, prompt_remedy), system});
  } else {
    exchange.prompt = fields.text(*prompt_field, prompt_remedy);
  }
  if (drops_history(record) || (!system.empty() && !(prompt_pattern_ && prompt_pattern_->shows(1)))) {
    exchange.remarks.push_back(Remark::unused_field);
  }
  if (exchange.prompt.get_ref<const std::string&>().empty()) {
    exchange.remarks.push_back(Remark::no_prompt);
  } else if (!prompt_field) {
    exchange.remarks.push_back(Remark::implicit_prompt);
  }
}

}  // namespace drover::data
