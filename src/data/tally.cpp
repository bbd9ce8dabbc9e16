#include "data/tally.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "base/words.h"
#include "data/field_account.h"

namespace drover::data {
namespace {

constexpr size_t places_kept = 3;

struct Wording {
  std::string what;
  std::string_view remedy;  // Empty for what is only a note.
};

Wording wording(Remark remark, int64_t count, const config::DataConfig& config) {
  const std::string samples = fmt::format("{} sample{}", format_count(count), count == 1 ? "" : "s");
  switch (remark) {
    case Remark::too_long:
      return {fmt::format("dropped {} longer than sequence_len {}", samples, config.sequence_len),
              "Raise `sequence_len`, or set `excess_length_strategy: truncate`"};
    case Remark::too_short:
      return {fmt::format("dropped {} shorter than min_sample_len {}", samples, config.min_sample_len),
              "Lower `min_sample_len`, or fill in what is empty"};
    case Remark::no_target:
      return {fmt::format("dropped {} with no token to train on", samples),
              "Check the labels and `roles_to_train`, and that `sequence_len` reaches the answer"};
    case Remark::repeated:
      return {fmt::format("dropped {} whose tokens and labels repeat an earlier one's", samples)};
    case Remark::lone_token:
      return {
          fmt::format("left out the last token of {} document{}, which would be alone in its sequence, with no context",
                      format_count(count), count == 1 ? "" : "s")};
    case Remark::truncated:
      return {fmt::format("truncated {} to sequence_len {}", samples, config.sequence_len)};
    case Remark::seam:
      return {fmt::format("trained {} token{} across the boundary between masked and trained text", format_count(count),
                          count == 1 ? "" : "s")};
    case Remark::unused_field:
      return {fmt::format("in {} the prompt has no place for the record's input, `system` or `history`", samples),
              "Use a custom prompt that shows it, or `type: chat_template`"};
    case Remark::absent_field:
      return {fmt::format("in {} the field that `field_input` or `field_system` names is absent", samples),
              "Check its spelling, if every record should have it"};
    case Remark::no_end_of_turn:
      return {fmt::format("in {} the chat template ends a trained turn with no stop token, so the model will not learn "
                          "to stop",
                          samples),
              "End turns with the EOS token, or name the template's own in `eot_tokens`"};
    case Remark::left_out:
      return {
          fmt::format("in {} the chat template leaves out a message, its reasoning, a tool call or the tools", samples),
          "Set `chat_template_jinja` to a template that shows them. For reasoning inside an answer, `chat_template: "
          "chatml` does. If the template has another name for reasoning, as gpt-oss has `thinking`, give it in "
          "`template_thinking_key`"};
    case Remark::equal_sides:
      return {fmt::format("in {} the chosen and the rejected side are the same, so they teach no preference", samples),
              "Check the data, and that `sequence_len` reaches the place where they differ"};
    case Remark::no_prompt:
      return {fmt::format("found no prompt in {}", samples), "Name its field with `field_prompt`, if there is one"};
    case Remark::absent_image:
      return {fmt::format("in {} the text has `<image>`, and the record has no image", samples),
              "If it should have one, name its field with `field_images`"};
    case Remark::large_images:
      return {fmt::format("in {} the images take over half of `sequence_len`, and the text does not fit", samples),
              "For fewer tokens, set `max_pixels` (Qwen), `max_soft_tokens` (Gemma) or `do_image_splitting: false` "
              "(SmolVLM) in `processor_kwargs`"};
    case Remark::implicit_prompt:
      return {fmt::format("found no prompt field in {}, and took what both sides start with", samples),
              "Name the field with `field_prompt`, if there is one"};
  }
  return {};
}

std::string with_places(std::string_view what, const Tally::Entry& entry) {
  std::string places;
  for (const Place& place : entry.first_places) places += (places.empty() ? "" : ", ") + place.str();
  const bool more = entry.first_places.size() == places_kept && entry.count > std::ssize(entry.first_places);
  return fmt::format("{} ({}{})", what, places, more ? ", ..." : "");
}

}  // namespace

void Tally::add(Remark remark, const Place& place, int64_t count) {
  Entry& entry = entries[static_cast<size_t>(remark)];
  entry.count += count;
  if (count > 0 && entry.first_places.size() < places_kept) entry.first_places.push_back(place);
}

void Tally::add(const std::string& field, const Unread& unread) {
  // Data whose names are values would otherwise fill the log.
  constexpr size_t most_named = 100;
  const bool has_room = unread_fields.size() < most_named || unread_fields.contains(field);
  const auto [entry, is_new] = unread_fields.emplace(has_room ? field : "(further fields)", unread);
  if (is_new) return;
  const int64_t records = entry->second.records + unread.records;
  if (entry->second.is_metadata && !unread.is_metadata) entry->second = unread;
  entry->second.records = records;
}

void Tally::add(const Tally& other) {
  for (const auto& [field, unread] : other.unread_fields) add(field, unread);
  for (size_t kind = 0; kind < remark_kinds; ++kind) {
    entries[kind].count += other.entries[kind].count;
    for (const Place& place : other.entries[kind].first_places) {
      if (entries[kind].first_places.size() < places_kept) entries[kind].first_places.push_back(place);
    }
  }
}

void Tally::log(const config::Config& config, const Tally* known) const {
  log_unread_fields(config, *this, known);
  for (size_t kind = 0; kind < remark_kinds; ++kind) {
    if (entries[kind].count == 0 || (known != nullptr && known->entries[kind].count > 0)) continue;
    const auto [what, remedy] = wording(static_cast<Remark>(kind), entries[kind].count, config);
    if (remedy.empty()) {
      log_note(with_places(what, entries[kind]));
    } else {
      log_warning(fmt::format("{}. {}.", with_places(what, entries[kind]), remedy));
    }
  }
}

InputError Tally::nothing_left(const config::Config& config, std::string_view key) const {
  const auto drops_end = entries.begin() + static_cast<size_t>(Remark::no_target) + 1;
  const auto commonest = std::ranges::max_element(entries.begin(), drops_end, {}, &Entry::count);
  const auto [what, remedy] = wording(static_cast<Remark>(commonest - entries.begin()), commonest->count, config);
  return {config.place_of(key), fmt::format("no sample of `{}` is left: {}", key, with_places(what, *commonest)),
          remedy};
}

}  // namespace drover::data
