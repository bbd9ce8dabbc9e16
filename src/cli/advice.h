// What is said of a verb or a verb's flag that is not known.
#pragma once

#include "base/error.h"
#include "cli/command_line.h"

namespace drover::cli {

InputError unknown_verb(const std::string& word);

// Of the words that are left for keys, throws for one that is no key, but a slip or another name for a flag of the
// verb.
void refuse_mistaken_flags(const Verb& verb, const std::vector<std::string>& words);

}  // namespace drover::cli
