// The verbs and their flags.
#pragma once

#include <span>

#include "cli/verbs.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace drover::cli {

struct Verb {
  std::string_view name;
  std::string_view target;  // Empty if it takes none.
  std::string_view summary;
  void (*add_flags)(CLI::App&, Arguments&);
  void (*run)(const Arguments&);
  std::string_view examples;  // A line each, without the program and the verb.
  bool takes_keys = true;

  bool runs_on_ranks() const {
    return run == run_train || run == run_evaluate || run == run_generate || run == run_doctor;
  }
};

std::span<const Verb> all_verbs();
std::vector<std::string> flags_of(const Verb& verb);  // Its own, without their dashes.
std::string overview();
const Verb& find_verb(const std::string& name);

// `words` follow the verb. Unset if they only asked for help, which is printed.
std::optional<Arguments> parse(const Verb& verb, const std::vector<std::string>& words);

}  // namespace drover::cli
