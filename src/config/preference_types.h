// The names that Axolotl has for layouts of preference data.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace drover::config {

// Their records are conversations for the chat template, and their fields say in which layout.
constexpr auto templated_preference_types = std::to_array<std::string_view>(
    {"chat_template.default", "chat_template.argilla", "chat_template.argilla_chat", "bradley_terry.chat_template"});

// The dataset's own keys name the fields and give the formats.
constexpr std::string_view user_defined_type = "user_defined.default";

// A type `MARKUP.LAYOUT` writes its turns in fixed text, whatever the chat template.
struct TurnMarkup {
  std::string_view name;
  std::string_view before_role;
  std::string_view after_role;
  std::string_view end_of_turn;
  std::string_view between_turns;
};
constexpr auto turn_markups = std::to_array<TurnMarkup>({
    {"chatml", "<|im_start|>", "\n", "<|im_end|>", "\n"},
    {"llama3", "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", ""},
});

struct PreferenceLayout {
  std::string_view name;
  std::string_view prompt_fields;  // The first that a record has counts. None: the replies are whole conversations.
};
constexpr auto preference_layouts = std::to_array<PreferenceLayout>({
    {"default", "prompt instruction input question"},
    {"argilla", "instruction"},
    {"argilla_chat", ""},
    {"icr", "input"},
    {"intel", "question"},
    {"prompt_pairs", "prompt"},
    {"ultra", "prompt"},
});

// These two give null unless `type` is of the form `MARKUP.LAYOUT`, in their own part of it.
inline const TurnMarkup* markup_of(std::string_view type) {
  const auto* found = std::ranges::find(turn_markups, type.substr(0, type.find('.')), &TurnMarkup::name);
  return found == turn_markups.end() ? nullptr : found;
}

inline const PreferenceLayout* layout_of(std::string_view type) {
  const auto* found = std::ranges::find(preference_layouts, type.substr(type.find('.') + 1), &PreferenceLayout::name);
  return found == preference_layouts.end() ? nullptr : found;
}

inline bool is_templated_preference_type(std::string_view type) {
  return std::ranges::count(templated_preference_types, type) > 0;
}

inline bool is_preference_type(std::string_view type) {
  return type == user_defined_type || is_templated_preference_type(type) ||
         (markup_of(type) != nullptr && layout_of(type) != nullptr);
}

}  // namespace drover::config
