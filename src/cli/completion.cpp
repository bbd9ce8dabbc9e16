// drover completion
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iostream>

#include "cli/command_line.h"
#include "config/load.h"

namespace drover::cli {
namespace {

// Without their dashes.
std::vector<std::string> flags_and_keys(const Verb& verb) {
  std::vector<std::string> names = flags_of(verb);
  for (std::string& key : verb.takes_keys ? config::config_key_names() : std::vector<std::string>()) {
    std::ranges::replace(key, '_', '-');
    if (std::ranges::count(names, key) == 0) names.push_back(key);
  }
  return names;
}

// Whatever it does not complete is taken for a file.
std::string for_bash() {
  std::string names, cases;
  for (const Verb& verb : all_verbs()) {
    names += fmt::format("{} ", verb.name);
    cases += fmt::format("      {}) words='--{}' ;;\n", verb.name, fmt::join(flags_and_keys(verb), " --"));
  }
  return fmt::format(R"(_drover() {{
  local typed=${{COMP_WORDS[COMP_CWORD]}} words=
  if [ "$COMP_CWORD" = 1 ]; then
    words='{}--help --version'
  elif [[ $typed == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  COMPREPLY=($(compgen -W "$words" -- "$typed"))
}}
complete -o default -F _drover drover
)",
                     names, cases);
}

std::string for_fish() {
  std::string script;
  for (const Verb& verb : all_verbs()) {
    script += fmt::format("complete -c drover -n __fish_use_subcommand -f -a {} -d \"{}\"\n", verb.name, verb.summary);
    script += fmt::format("complete -c drover -n '__fish_seen_subcommand_from {}' -l {}\n", verb.name,
                          fmt::join(flags_and_keys(verb), " -l "));
  }
  return script;
}

}  // namespace

void run_completion(const Arguments& arguments) {
  if (arguments.shell == "zsh") std::cout << "autoload -U +X bashcompinit && bashcompinit\n";
  std::cout << (arguments.shell == "fish" ? for_fish() : for_bash());
}

}  // namespace drover::cli
