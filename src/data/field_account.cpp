#include "data/field_account.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/utf8.h"
#include "base/words.h"
#include "config/table.h"
#include "config/value.h"
#include "data/files/json_text.h"

namespace drover::data {
namespace {

bool is_one_of(std::string_view name, std::string_view names) {
  return std::ranges::count(config::split(names), name) > 0;
}

std::string_view own_name(std::string_view field) { return field.substr(field.rfind('.') + 1); }

// By the words of its name: `id` and `prompt_id`, but not `token_ids`.
bool is_metadata(std::string_view field) {
  static const std::vector<std::string> words = config::split(
      "id uid uuid guid idx index hash unnamed source src origin url score scores rating ratings meta metadata "
      "timestamp date created updated version license lang language category topic domain subject tags split subset "
      "dataset model length count difficulty");
  static const std::set<std::string, std::less<>> names = {
      "",         "cache_control", "parallel_tool_calls", "token_type_ids", "special_tokens_mask", "messages.name",
      "signature"};
  if (names.contains(field) || names.contains(own_name(field))) return true;
  std::string name = config::lower_case(std::string(own_name(field)));
  std::ranges::replace_if(name, [](unsigned char byte) { return byte < 0x80 && std::isalpha(byte) == 0; }, ' ');
  const auto is_word = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
  const size_t first = name.find_first_not_of(' '), end = name.find_last_not_of(' ') + 1;
  if (first == std::string::npos) return false;
  name = name.substr(first, end - first);
  // `source_text` and `model_answer` hold text, while `score_chosen` does not.
  return is_word(name.substr(name.rfind(' ') + 1)) || is_one_of(name.substr(0, name.find(' ')), "score rating index");
}

// Tables write what is absent as null or as empty text.
bool holds_nothing(const Json& value) {
  return value.empty() || (value.is_string() && value.get_ref<const std::string&>().empty());
}

bool holds(const Json& whole, const Json& part) {
  return whole == part || (whole.is_structured() && std::any_of(whole.begin(), whole.end(),
                                                                [&](const Json& item) { return holds(item, part); }));
}

std::string start_of(std::string text) {
  constexpr size_t longest = 48;
  if (text.size() <= longest) return text;
  text.resize(longest);
  return text.substr(0, find_broken_utf8(text)) + "...";
}

std::string example_of(const Json& value, const Place& place) try {
  return start_of(json_line(with_plain_numbers(value, place)));
} catch (const InputError&) {
  return describe(value);  // It holds a number that no template could take, and none is going to.
}

// A table's column is also there under its name in lower case. The two count as one field, by the file's spelling.
bool has_twin_in_its_place(const std::string& name, const Json& value, const Record& record) {
  const std::string lowered = config::lower_case(name);
  return std::ranges::any_of(record.fields.get_ref<const Json::object_t&>(), [&](const auto& other) {
    return other.first != name && other.first.size() == name.size() && config::lower_case(other.first) == lowered &&
           other.second == value && (name == lowered || std::ranges::count(record.used, &other.second) > 0);
  });
}

// With control characters escaped.
std::string shown(const std::string& field) {
  const std::string quoted = fmt::format("{:?}", start_of(field));
  return fmt::format("`{}`", std::string_view(quoted).substr(1, quoted.size() - 2));
}

std::string_view way_to_use(const config::ObjectiveConfig& config, std::string_view field) {
  if (suggests_images(own_name(field)))
    return "`field_images` names the record's one field of images. They need `type: chat_template`, and a model that "
           "Drover trains on images";
  if (is_one_of(own_name(field), "video videos audio audios")) return "Only text and images are trained";
  if (field != own_name(field) && is_one_of(own_name(field), "system user assistant"))
    return "That turn is in neither the prompt nor a reply that is trained; `field_prompt` can name another prompt";
  if (field.starts_with(in_messages)) {
    return "`message_property_mappings` can pass it as a property that the chat template shows, and `field_thinking` "
           "as reasoning";
  }
  if (field.find('.') != std::string_view::npos) return "No key reads it";
  switch (config.data_kind()) {
    case config::DataKind::pairs:
      return "`field_prompt`, `field_chosen`, `field_rejected` or `field_system` can name it";
    case config::DataKind::labelled:
      return "`field_prompt`, `field_completion`, `field_label` or `field_system` can name it";
    case config::DataKind::prompts:
      return "`field_prompt`, `field_system` or an entry of `trl.rewards` can name it";
    case config::DataKind::texts:
      if (is_one_of(field, "label kto_tag")) return "Bad answers are trained like good ones, unless `rl: kto` is set";
      if (field.starts_with("rejected")) return "`rl: dpo` trains on such pairs";
      break;
  }
  return "`field_prompt`, `field_completion`, `field_messages`, `field_system`, `field` or a custom prompt can name it";
}

}  // namespace

void note_field(const std::string& name, const Json& value, const Record& record) {
  if (!holds_nothing(value)) record.unread_within.emplace(name, value);
}

void note_other_fields(const Json& object, std::initializer_list<std::string_view> used, std::string_view prefix,
                       const Record& record) {
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(used, name) == 0) note_field(std::string(prefix) + name, value, record);
  }
}

void mark_shown_fields(const ChatTemplate& chat, const Json& messages, const Json& tools, bool opens_reply,
                       const RenderedChat& rendered, const Record& record) {
  std::erase_if(record.unread_within, [&](const auto& entry) {
    if (!entry.first.starts_with(in_messages)) return false;
    const std::string property = entry.first.substr(in_messages.size());
    // A mapping has put another field in the place of these.
    if (is_one_of(property, "role content tool_calls")) return false;
    Json without = messages;
    size_t erased = 0;
    for (Json& message : without) erased += message.erase(property);
    try {
      return erased > 0 && chat.render(without, tools, opens_reply, record.place).text != rendered.text;
    } catch (const InputError&) {
      return true;
    }
  });
}

void count_unread_fields(const Record& record, Tally& tally) {
  const auto add = [&](const std::string& field, const Json& value, bool is_copy) {
    const auto earlier = tally.unread_fields.find(field);
    const bool is_known = earlier != tally.unread_fields.end();
    tally.add(field, {1, record.place, is_known && !earlier->second.is_metadata ? "" : example_of(value, record.place),
                      is_copy || is_metadata(field)});
  };
  for (const auto& [name, value] : record.fields.get_ref<const Json::object_t&>()) {
    if (std::ranges::count(record.used, &value) > 0 || holds_nothing(value) ||
        has_twin_in_its_place(name, value, record))
      continue;
    // Many datasets repeat their prompt beside the messages.
    const auto repeats = [&value](const Json* used) { return holds(*used, value); };
    add(name, value, (value.is_string() || value.is_structured()) && std::ranges::any_of(record.used, repeats));
  }
  for (const auto& [name, value] : record.unread_within) add(name, value, false);
}

void dismiss_unread_fields(const config::ObjectiveConfig& config, const config::DatasetConfig& dataset, Tally& tally) {
  std::erase_if(tally.unread_fields, [&](const auto& entry) {
    const std::string& field = entry.first;
    const auto is_listed = [&](const std::string& name) {
      return name == "*" || name == field || name == own_name(field);
    };
    const auto reads_it = [&](const config::RewardConfig& reward) {
      using enum config::RewardConfig::Kind;
      if (reward.kind == command || reward.kind == function) return field == own_name(field);
      return (reward.kind == exact_match || reward.kind == last_number) &&
             (reward.text == field || reward.text == config::lower_case(field));
    };
    return std::ranges::any_of(dataset.ignore_fields, is_listed) ||
           (!config.trl.environment_factory.empty() && field == own_name(field)) ||
           std::ranges::any_of(config.eval_metrics, reads_it) ||
           (config.has_rollouts() && std::ranges::any_of(config.trl.rewards, reads_it));
  });
}

void log_unread_fields(const config::Config& config, const Tally& tally, const Tally* known) {
  std::vector<std::string> metadata;
  std::string file;
  for (const auto& [field, unread] : tally.unread_fields) {
    if (known != nullptr && known->unread_fields.contains(field) &&
        (unread.is_metadata || !known->unread_fields.at(field).is_metadata))
      continue;
    if (unread.is_metadata) {
      metadata.push_back(shown(field));
      file = unread.first_place.file;
      continue;
    }
    log_warning(
        fmt::format("the field {} is not used, in {} record{} such as {} with {}. {}. To silence this warning, add it "
                    "to the dataset's `ignore_fields`.",
                    shown(field), format_count(unread.records), unread.records == 1 ? "" : "s",
                    unread.first_place.str(), unread.example, way_to_use(config, field)));
  }
  if (!metadata.empty())
    log_note(fmt::format("{}: not used, as metadata or copies: {}", file, fmt::join(metadata, ", ")));
}

bool suggests_images(std::string_view field) {
  const std::string name = config::lower_case(std::string(field));
  return is_one_of(
      name,
      "image images img imgs picture pictures photo photos image_path image_paths image_file image_url file_name");
}

}  // namespace drover::data
