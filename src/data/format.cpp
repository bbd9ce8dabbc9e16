#include "data/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/log.h"
#include "data/conversation.h"
#include "data/files/json_text.h"
#include "data/record_images.h"

namespace drover::data {
namespace {

constexpr std::string_view packing_remedy = "Write one sample in each record, and set `sample_packing` to pack them";

class TokenIdsFormat : public Format {
 public:
  std::string_view name() const override { return "token ids"; }
  void add_settings(Digest& /*key*/) const override {}

  Encoded encode(const Record& record) const override {
    const Fields fields(record);
    const std::vector<TokenId> ids = numbers(fields, "input_ids");
    const auto beside_ids = [&](std::string_view name, const std::vector<TokenId>& fallback) {
      std::vector<TokenId> values = fields.find(name) != nullptr ? numbers(fields, name) : fallback;
      if (values.size() != ids.size()) {
        throw fields.bad_field(name, fmt::format("has {} items, and `input_ids` has {}", values.size(), ids.size()),
                               "Give one for each token");
      }
      return values;
    };
    std::vector<TokenId> labels = beside_ids("labels", ids);
    for (const char* name : {"completion_mask", "assistant_masks", "loss_mask"}) {
      if (fields.find(name) == nullptr) continue;
      for (size_t index = 0; const TokenId is_trained : beside_ids(name, {})) {
        if (is_trained > 1)
          throw fields.bad_field(name, fmt::format("holds {}", is_trained), "Write 0 or 1 for each token");
        labels[index] = is_trained == 1 ? labels[index] : not_trained;
        ++index;
      }
    }
    if (const Json* lengths = fields.use("seq_lengths"); lengths != nullptr && lengths->size() > 1)
      throw fields.bad_field("seq_lengths", "lists several samples", packing_remedy);
    const std::vector<TokenId> mask = beside_ids("attention_mask", std::vector<TokenId>(ids.size(), 1));
    const std::vector<TokenId> positions = beside_ids("position_ids", std::vector<TokenId>(ids.size(), -1));

    Encoded encoded;
    for (size_t index = 0; index < ids.size(); ++index) {
      if (mask[index] == 0) continue;  // Padding.
      if (mask[index] != 1 || (positions[index] >= 0 && positions[index] != std::ssize(encoded.ids))) {
        throw fields.bad_field(mask[index] != 1 ? "attention_mask" : "position_ids", "is not that of one whole sample",
                               packing_remedy);
      }
      encoded.ids.push_back(ids[index]);
      encoded.labels.push_back(labels[index]);
    }
    return encoded;
  }

 private:
  static std::vector<TokenId> numbers(const Fields& fields, std::string_view name) {
    const bool is_labels = name == "labels";
    std::vector<TokenId> values;
    for (const Json& item : fields.list(name, "Give every record the fields of the first")) {
      const bool is_flag = item.is_boolean() && name.find("mask") != std::string_view::npos;
      const int64_t value = is_flag ? item.get<bool>() : item.is_number_integer() ? item.get<int64_t>() : -1;
      if ((value < 0 || value > std::numeric_limits<TokenId>::max()) && !(is_labels && value == not_trained)) {
        throw fields.bad_field(name, fmt::format("holds {}", describe(item)),
                               is_labels ? "Write token ids, and -100 for what is not trained"
                                         : "Write whole numbers from 0 up, below the size of the vocabulary");
      }
      values.push_back(static_cast<TokenId>(value));
    }
    return values;
  }
};

// Two texts are plain text, as in TRL. Messages, and ms-swift's `query`, are a chat.
config::DatasetType type_of_prompt(const PromptFields& names, const config::DatasetConfig& dataset,
                                   const Record& first) {
  const auto has_messages = [&](const std::string& field) {
    return Fields(first).find(field) != nullptr && text_or_written_messages(first, field, dataset).is_structured();
  };
  const bool is_plain = names.prompt == dataset.field_prompt.value_or("prompt") &&
                        names.answer == dataset.field_completion.value_or("completion") &&
                        !has_messages(names.prompt) && !has_messages(names.answer);
  return is_plain ? config::DatasetType::custom : config::DatasetType::chat_template;
}

// A field that the dataset's entry names decides before the record's own do.
config::DatasetType detect_type(const config::DatasetConfig& dataset, const Record& first) {
  if (dataset.field_messages) return config::DatasetType::chat_template;
  if (dataset.field != config::DatasetConfig().field) return config::DatasetType::completion;
  const Fields fields(first);
  const std::optional<PromptFields> prompt = prompt_fields(dataset, fields);
  if (dataset.field_prompt || dataset.field_completion) return type_of_prompt(*prompt, dataset, first);
  if (fields.find("input_ids") != nullptr) return config::DatasetType::automatic;
  if (fields.find(messages_field(dataset, fields)) != nullptr) return config::DatasetType::chat_template;
  if (fields.find("segments") != nullptr) return config::DatasetType::input_output;
  if (fields.find("instruction") != nullptr) return config::DatasetType::alpaca;
  if (fields.find(dataset.field) != nullptr) return config::DatasetType::completion;
  if (prompt) return type_of_prompt(*prompt, dataset, first);
  throw InputError(first.place, fmt::format("the dataset's type cannot be told from a record with {}", fields.names()),
                   "Name the fields in the dataset's entry: `field_prompt` and `field_completion` for "
                   "prompts and answers, `field_messages` for conversations, or `field` for plain text");
}

// The config can judge these keys only against a `type` that is written.
void note_keys_of_other_types(const config::DatasetConfig& dataset, config::DatasetType detected) {
  const config::DatasetConfig unset;
  const auto note = [&](std::string_view key, bool is_set, config::DatasetType needed) {
    if (!is_set || detected == needed) return;
    log_note(fmt::format("{}: `{}` has no effect on this dataset's type", dataset.place.str(), key));
  };
  note("field", dataset.field != unset.field, config::DatasetType::completion);
  note("append_eos", dataset.append_eos != unset.append_eos, config::DatasetType::completion);
  note("field_tools", dataset.field_tools != unset.field_tools, config::DatasetType::chat_template);
  note("message_property_mappings", !dataset.message_property_mappings.empty(), config::DatasetType::chat_template);
  note("field_images", dataset.field_images.has_value(), config::DatasetType::chat_template);
  note("field_thinking", dataset.field_thinking != unset.field_thinking, config::DatasetType::chat_template);
  note("template_thinking_key", dataset.template_thinking_key != unset.template_thinking_key,
       config::DatasetType::chat_template);
  note("split_thinking", dataset.split_thinking, config::DatasetType::chat_template);
  note("drop_system_message", dataset.drop_system_message, config::DatasetType::chat_template);
  note("message_field_training", dataset.message_field_training != unset.message_field_training,
       config::DatasetType::chat_template);
  note("roles", !dataset.roles.empty(), config::DatasetType::chat_template);
  note("roles_to_train", dataset.roles_to_train != unset.roles_to_train, config::DatasetType::chat_template);
  note("train_on_eos", dataset.train_on_eos != unset.train_on_eos, config::DatasetType::chat_template);
}

const TextCodec& required_codec(const TextCodec* codec, const config::DatasetConfig& dataset) {
  if (codec == nullptr) {
    throw InputError(dataset.place, "text needs a tokenizer, and the model has none",
                     "Set `tokenizer_config` to a folder or Hub id that has a tokenizer.json");
  }
  return *codec;
}

}  // namespace

std::string Question::stored_with(const Record& record) const {
  Json stored = {{"prompt", prompt}, {"fields", with_plain_numbers(record.fields, record.place)}};
  if (!tools.is_null()) stored["tools"] = tools;
  if (answer) stored["answer"] = *answer;
  return stored.dump();
}

config::DatasetType settle_type(const config::DatasetConfig& dataset, const Record& first) {
  const config::DatasetType type =
      dataset.type == config::DatasetType::automatic ? detect_type(dataset, first) : dataset.type;
  if (dataset.type == config::DatasetType::automatic) note_keys_of_other_types(dataset, type);
  if (first.is_plain_text && type != config::DatasetType::completion && type != config::DatasetType::pretrain) {
    throw InputError(first.place, "the file is plain text, and the dataset's `type` needs records",
                     "Set `type: completion` for text, or `ds_type: csv` or `tsv` for a table, or write one JSON "
                     "object on each line");
  }
  if (first.is_plain_text && (dataset.skip > 0 || dataset.max_samples || dataset.split.value_or("").ends_with(']'))) {
    log_warning(fmt::format("{}: a text file is one record, so `skip`, `max_samples` and slices count files, not lines",
                            dataset.place.str()));
  }
  return type;
}

std::unique_ptr<Format> make_format(config::DatasetType settled, const config::Config& config,
                                    const config::DatasetConfig& dataset, const TextCodec* codec) {
  if (settled == config::DatasetType::automatic) return std::make_unique<TokenIdsFormat>();
  const FormatInputs inputs{config, dataset, required_codec(codec, dataset)};
  switch (settled) {
    case config::DatasetType::chat_template:
      return chat_format(inputs);
    case config::DatasetType::alpaca:
      return alpaca_format(inputs);
    case config::DatasetType::custom:
      return dataset.type == config::DatasetType::automatic ? prompt_completion_format(inputs)
                                                            : custom_prompt_format(inputs);
    case config::DatasetType::input_output:
      return segments_format(inputs);
    case config::DatasetType::stepwise_supervised:
      return steps_format(inputs);
    default:
      return completion_format(inputs);
  }
}

std::unique_ptr<Format> choose_format(const config::Config& config, const config::DatasetConfig& dataset,
                                      const Record& first, const TextCodec* codec) {
  if (config.data_kind() == config::DataKind::texts) {
    // Only a chat template has a place for images.
    const bool shows_images = dataset.type == config::DatasetType::automatic && codec != nullptr &&
                              has_image_column(first, dataset, *codec) && prompt_fields(dataset, Fields(first));
    return make_format(shows_images ? config::DatasetType::chat_template : settle_type(dataset, first), config, dataset,
                       codec);
  }
  if (first.is_plain_text) {
    throw InputError(first.place, "the file is plain text, and alignment data needs records",
                     R"(Write one JSON object on each line, as in {"prompt": "..."}, or set `ds_type: csv` or `tsv`)");
  }
  return alignment_format({config, dataset, required_codec(codec, dataset)}, first);
}

void warn_of_unused_template(const FormatInputs& inputs, std::string_view plain_type) {
  if (!inputs.codec.chat) return;
  log_warning(
      fmt::format("{}: the prompts are plain text, so they are trained without the model's chat template. Set `type: "
                  "chat_template` to use it, or `type: {}` if plain text is meant.",
                  inputs.dataset.place.str(), plain_type));
}

Encoded untrained(const Encoding& encoding) {
  return {encoding.ids, std::vector<TokenId>(encoding.ids.size(), not_trained)};
}

void train_span(const Encoding& encoding, Span span, Encoded& encoded) {
  const std::vector<Span>& offsets = encoding.offsets;
  size_t index = std::ranges::partition_point(
                     offsets, [&](const Span& token) { return token.begin < span.begin && token.end <= span.begin; }) -
                 offsets.begin();
  for (; span.begin < span.end && index < offsets.size() && offsets[index].begin < span.end; ++index) {
    const bool crosses = offsets[index].begin < span.begin || offsets[index].end > span.end;
    if (crosses && encoded.labels[index] == not_trained) ++encoded.seams;
    encoded.labels[index] = encoded.ids[index];
  }
}

}  // namespace drover::data
