// Every field of a record is used or named. This finds those that nothing used, and says so.
#pragma once

#include <initializer_list>

#include "data/chat/chat_template.h"
#include "data/files/record.h"
#include "data/tally.h"

namespace drover::data {

// What the fields of a message are called in a warning, before their own name.
constexpr std::string_view in_messages = "messages.";

// Notes a field within `record` as unread, unless it is empty.
void note_field(const std::string& name, const Json& value, const Record& record);
// Notes the fields of an object within `record` that are not among `used`. `prefix` goes before their names.
void note_other_fields(const Json& object, std::initializer_list<std::string_view> used, std::string_view prefix,
                       const Record& record);

// Takes back the notes on those fields of `messages` without which the template writes something else.
void mark_shown_fields(const ChatTemplate& chat, const Json& messages, const Json& tools, bool opens_reply,
                       const RenderedChat& rendered, const Record& record);

// Once the record has been encoded.
void count_unread_fields(const Record& record, Tally& tally);

// Forgets those that `ignore_fields` lists or a reward reads. Neither changes a sample, so the cache holds them all.
void dismiss_unread_fields(const config::ObjectiveConfig& config, const config::DatasetConfig& dataset, Tally& tally);

// A warning for each that `known` lacks, and one note for all the metadata.
void log_unread_fields(const config::Config& config, const Tally& tally, const Tally* known);

// Whether a field has one of the usual names for images.
bool suggests_images(std::string_view field);

}  // namespace drover::data
