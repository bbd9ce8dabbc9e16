// The chat templates that `chat_template` names, which give the text that Axolotl's of the same names give.
#pragma once

#include <string>
#include <string_view>

namespace drover::data {

// `name` is one of those that config/template_names.h calls built in.
std::string built_in_template(std::string_view name);

}  // namespace drover::data
