#include "cli/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/suggestions.h"
#include "config/keys.h"

namespace drover::cli {
namespace {

struct Synonyms {
  std::string_view ours;
  std::string_view others;  // Apart by spaces.
};

constexpr auto verb_synonyms = std::to_array<Synonyms>({
    {"train", "sft dpo kto grpo ppo reward finetune fine-tune pretrain fit run resume"},
    {"evaluate", "eval test"},
    {"generate", "chat infer predict sample"},
    {"merge-lora", "merge"},
    {"preprocess", "prepare tokenize"},
    {"config", "check validate"},
    {"export", "convert push upload"},
    {"doctor", "env"},
});

constexpr auto flag_synonyms = std::to_array<Synonyms>({
    {"overwrite", "force overwrite_output_dir"},
    {"nproc", "gpus num_gpus num_processes nproc_per_node"},
    {"max-new-tokens", "max_tokens max_length n_predict"},
    {"temperature", "temp"},
    {"prompt", "text message"},
    {"chat", "interactive"},
    {"system", "system_prompt"},
    {"input", "prompts file data"},
    {"quantize", "quantise quantization outtype"},
});

constexpr std::string_view other_sampling_flags = "repetition_penalty do_sample num_beams";

bool lists(std::string_view names, const std::string& name) {
  return std::ranges::count(config::split(names), name) > 0;
}

std::optional<std::string> meant_by(const std::string& word, const std::vector<std::string>& names,
                                    std::span<const Synonyms> synonyms) {
  for (const Synonyms& row : synonyms) {
    if (lists(row.others, word) && std::ranges::count(names, row.ours) > 0) return std::string(row.ours);
  }
  return slip_of(word, names);
}

}  // namespace

InputError unknown_verb(const std::string& word) {
  const std::string name = word.substr(0, word.find('='));
  std::vector<std::string> names;
  for (const Verb& verb : all_verbs()) names.emplace_back(verb.name);
  std::string remedy = "`drover --help` lists them all";
  if (const std::optional<std::string> meant = meant_by(name, names, verb_synonyms)) {
    remedy = fmt::format("Did you mean `{}`? {}", *meant, remedy);
  } else if (name == "version") {
    remedy = "Did you mean `--version`?";
  } else if (name.ends_with(".yaml") || name.ends_with(".yml")) {
    remedy = fmt::format("Put a verb before it, as in `drover train {}`", name);
  }
  return {{}, fmt::format("`{}` is not a verb", name), remedy};
}

void refuse_mistaken_flags(const Verb& verb, const std::vector<std::string>& words) {
  config::Draft draft;
  const config::Table keys = config::config_keys(draft);
  for (const std::string& word : words) {
    if (!word.starts_with("--")) continue;
    const Place flag{word.substr(0, word.find_first_of("=: "))};
    std::string name = flag.file.substr(2);
    std::ranges::replace(name, '-', '_');
    if (config::find_key(keys, name) != nullptr) continue;
    const std::string problem = fmt::format("`drover {}` has no such flag", verb.name);
    if (const std::optional<std::string> meant = meant_by(name, flags_of(verb), flag_synonyms);
        meant && "--" + *meant != flag.file)
      throw InputError(flag, problem, fmt::format("Did you mean `--{}`?", *meant));
    if (verb.run == run_generate && lists(other_sampling_flags, name))
      throw InputError(flag, problem,
                       "Remove it: `--temperature`, `--top-k`, `--top-p` and `--min-p` set how tokens are drawn");
    if (name == "config") throw InputError(flag, problem, fmt::format("Write `drover {} FILE`", verb.name));
  }
}

}  // namespace drover::cli
