// A record's tools and a message's tool calls, in OpenAI's form.
#pragma once

#include "data/conversation.h"

namespace drover::data {

// As a list, or null.
Json read_tools(const Record& record, const std::string& field);

// With the arguments of each call in that form. Text is JSON in a string.
Json with_arguments(Json calls, CallForm::Arguments form, const Place& place, std::string_view subject);

}  // namespace drover::data
