#include "params/trainable.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <regex>
#include <set>

#include "base/suggestions.h"
#include "base/words.h"
#include "params/lora_sizes.h"
#include "params/name_pattern.h"
#include "params/stacked_lora.h"
#include "params/token_rows.h"

namespace drover::params {
namespace {

std::regex compile(const std::string& pattern, const Place& place) {
  return compile_pattern(pattern, place, "Use ECMAScript syntax, or a list of names");
}

std::string last_part(const std::string& module) { return module.substr(module.rfind('.') + 1); }

// What follows the block's index, or all of a name without one.
std::string name_within_block(const std::string& module) {
  return std::regex_replace(module, std::regex(R"(^.*?\.\d+\.)"), "");
}

// Suggests among `names`, each cut to as many dotted parts as `wanted` has.
std::string suggest_ending(const std::string& wanted, std::vector<std::string> names) {
  const auto dots = std::ranges::count(wanted, '.');
  for (std::string& name : names) {
    while (std::ranges::count(name, '.') > dots) name.erase(0, name.find('.') + 1);
  }
  return suggest_among(wanted, names);
}

std::vector<std::string> names_of(const Parameter& parameter) {
  return parameter.tied_name.empty() ? std::vector{parameter.name} : std::vector{parameter.name, parameter.tied_name};
}

// The modules that hold the tensor `name`, innermost first.
std::vector<std::string> modules_around(std::string name) {
  std::vector<std::string> modules;
  for (size_t dot = name.rfind('.'); dot != std::string::npos; dot = name.rfind('.')) {
    name.resize(dot);
    modules.push_back(name);
  }
  return modules;
}

// PEFT matches these by their last letters, not their last dotted parts: "norm" takes "input_layernorm" too.
bool is_saved_by(const std::string& tensor, const std::string& ending) {
  return std::ranges::any_of(modules_around(tensor), [&](const auto& module) { return module.ends_with(ending); });
}

bool is_saved(const std::string& tensor, const std::vector<std::string>& endings) {
  return std::ranges::any_of(endings, [&](const auto& ending) { return is_saved_by(tensor, ending); });
}

void check_modules_to_save(const LoraSettings& settings, const ParameterTable& table) {
  std::vector<std::string> modules;
  for (const Parameter& parameter : table.parameters()) {
    if (settings.spares_tower && table.is_of_tower(parameter)) continue;
    for (const std::string& name : names_of(parameter))
      std::ranges::copy(modules_around(name), std::back_inserter(modules));
  }
  for (const std::string& ending : settings.modules_to_save) {
    if (std::ranges::any_of(modules, [&](const auto& module) { return module.ends_with(ending); })) continue;
    throw InputError(
        settings.modules_to_save_place, fmt::format("`lora_modules_to_save`: `{}` matches no module", ending),
        settings.spares_tower && table.embedding_unit() > 0
            ? "Check its spelling. If it is in the vision tower or its projector, remove `freeze_mm_modules`"
            : suggest_ending(ending, modules));
  }
}

bool takes_lora(const Parameter& parameter, const LoraSettings& settings) {
  return parameter.policy.takes_lora && (!parameter.expert || settings.target_parameters.empty());
}

// The layers that one target matches.
template <typename Matches>
std::vector<ParameterId> match_target(const std::string& target, const Matches& matches, const LoraSettings& settings,
                                      const ParameterTable& table) {
  std::vector<ParameterId> found;
  std::vector<std::string> linears;
  const Parameter* refused = nullptr;
  for (ParameterId id = 0; id < table.size(); ++id) {
    // A tower's convolution may have the name of its linear layers.
    if (table.is_of_tower(table[id]) && (settings.spares_tower || !table[id].is_block_linear())) continue;
    if (table[id].is_block_linear() && takes_lora(table[id], settings)) linears.push_back(table[id].module());
    for (const std::string& name : names_of(table[id])) {
      const std::string module = modules_around(name).front();
      if (!name.ends_with(".weight") || !matches(module)) continue;
      if (!table[id].is_block_linear() && !table[id].has_row_per_token()) {
        throw InputError(
            settings.targets_place,
            fmt::format("LoRA target `{}` matches `{}`, which is not a linear layer, the token embedding or the head",
                        target, module),
            fmt::format("Train it in full with `lora_modules_to_save: [{}]`", name_within_block(module)));
      }
      if (takes_lora(table[id], settings)) {
        found.push_back(id);
      } else {
        refused = &table[id];
      }
    }
  }
  if (found.empty() && refused != nullptr && !settings.allow_unmatched) {
    throw InputError(
        settings.targets_place,
        fmt::format("LoRA target `{}` matches only modules such as `{}`, for which PEFT could not load the adapter",
                    target, refused->module()),
        refused->expert ? "Remove it, and list the experts' stacks under `lora_target_parameters`"
                        : "Remove it from `lora_target_modules`");
  }
  if (found.empty() && !settings.allow_unmatched) {
    throw InputError(
        settings.targets_place, fmt::format("LoRA target `{}` matches no module", target),
        settings.targets.pattern
            ? fmt::format("A string is a regular expression for whole names such as `{}`; a list matches endings",
                          nearest_name(target, linears))
            : suggest_ending(target, linears));
  }
  return found;
}

std::set<ParameterId> match_targets(const LoraSettings& settings, const ParameterTable& table) {
  std::set<ParameterId> linears;
  const auto add = [&](const std::string& target, const auto& matches) {
    std::ranges::copy(match_target(target, matches, settings, table), std::inserter(linears, linears.end()));
  };
  if (const auto& pattern = settings.targets.pattern) {
    const std::regex expression = compile(*pattern, settings.targets_place);
    add(*pattern, [&](const std::string& module) { return std::regex_match(module, expression); });
  }
  for (const std::string& suffix : settings.targets.suffixes) {
    add(suffix, [&](const std::string& module) { return module == suffix || module.ends_with("." + suffix); });
  }
  return linears;
}

// In Axolotl's patterns a dot is a dot. Before `*` or `+` it can only be meant as any character.
std::string with_literal_dots(const std::string& pattern) {
  std::string result;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const bool escaped = at > 0 && pattern[at - 1] == '\\';
    const bool repeated = at + 1 < pattern.size() && (pattern[at + 1] == '*' || pattern[at + 1] == '+');
    if (pattern[at] == '.' && !escaped && !repeated) result += '\\';
    result += pattern[at];
  }
  return result;
}

// Configs that also serve a family's multimodal models name its text model's parameters as those do.
std::string name_beside_vision(const std::string& name) {
  constexpr std::string_view prefix = "model.";
  return name.starts_with(prefix) && !name.starts_with("model.language_model.")
             ? "model.language_model." + name.substr(prefix.size())
             : name;
}

// Those whose name starts with a match. There is at least one.
std::set<ParameterId> match_unfrozen(const std::string& pattern, const Place& place, const ParameterTable& table) {
  if (std::regex_search(pattern, std::regex(R"(\[\d*:\d*\]$)"))) {
    throw InputError(place,
                     fmt::format("`unfrozen_parameters`: `{}` has a range of rows, which is not supported", pattern),
                     "Unfreeze the whole tensor");
  }
  const std::regex expression = compile(with_literal_dots(pattern), place);
  const bool is_beside_vision = pattern.find("language_model") != std::string::npos;
  std::vector<std::string> names;
  for (const Parameter& parameter : table.parameters())
    std::ranges::copy(names_of(parameter), std::back_inserter(names));
  std::set<ParameterId> found;
  for (const std::string& name : names) {
    const std::string tried = is_beside_vision ? name_beside_vision(name) : name;
    if (std::regex_search(tried, expression, std::regex_constants::match_continuous)) found.insert(table.at(name));
  }
  if (found.empty()) {
    throw InputError(place, fmt::format("`unfrozen_parameters`: `{}` matches the start of no parameter", pattern),
                     suggest_among(pattern, names));
  }
  return found;
}

void round_for_loftq(const LoraSettings& settings, ParameterId linear, int64_t rank, ParameterTable& table) {
  const Parameter& parameter = table[linear];
  if (parameter.file.transposed || parameter.expert || parameter.has_row_per_token()) {
    throw InputError(settings.targets_place,
                     fmt::format("PEFT could not load LoftQ's adapter for `{}`", parameter.module()),
                     "Adapt other layers, or remove `peft`");
  }
  if (const int64_t most = std::min(parameter.shape[0], parameter.shape[1]); rank > most) {
    throw InputError(settings.targets_place,
                     fmt::format("LoftQ can give `{}` a rank of at most {}", parameter.module(), most),
                     "Lower `lora_r`");
  }
  table.set_rounded(linear);
}

void require_block_linear_for_dora(const LoraSettings& settings, const Parameter& target) {
  if (target.is_block_linear() && !target.expert) return;
  throw InputError(
      settings.dora_place,
      fmt::format("DoRA is not supported on the embedding, the LM head or experts, such as `{}`", target.module()),
      "List other layers under `lora_target_modules`, or train plain LoRA");
}

// So that the embedding and the head can be told apart among the targets.
ParameterTable untied(ParameterTable table) {
  if (table.has_tied_head()) table.untie_head();
  return table;
}

// The embedding, the head, both or neither.
std::vector<std::string> adapted_ends(const LoraSettings& settings, const ParameterTable& table) {
  const ParameterTable apart = untied(table);
  std::vector<std::string> modules;
  for (const ParameterId id : match_targets(settings, apart)) {
    if (apart[id].has_row_per_token()) modules.push_back(apart[id].module());
  }
  return modules;
}

}  // namespace

void apply_lora(const LoraSettings& settings, ParameterTable& table) {
  if (!settings.allow_unmatched) check_modules_to_save(settings, table);
  const auto saved = [&](const std::string& name) { return is_saved(name, settings.modules_to_save); };
  if (table.has_tied_head()) {
    const bool saves_one = std::ranges::any_of(names_of(table[0]), saved);
    const bool adapts_one = !adapted_ends(settings, table).empty();
    if (settings.keep_tied && adapts_one && !saves_one) {
      throw InputError(settings.targets_place,
                       "`ensure_weight_tying` is not supported with LoRA on the embedding or the head",
                       merge_with_peft_remedy);
    }
    if (!settings.keep_tied && (saves_one || adapts_one || token_rows_untie(settings, table))) table.untie_head();
  }
  const std::set<ParameterId> linears = match_targets(settings, table);
  for (ParameterId id = 0; id < table.size(); ++id) {
    table.set_trainable(id, std::ranges::any_of(names_of(table[id]), saved));
  }
  if (settings.spares_tower) freeze_tower(table);

  LoraSizes sizes(settings);
  table.set_lora({sizes.usual().scale, static_cast<float>(settings.dropout)});
  const int64_t rows_before = table.size();
  for (const ParameterId linear : linears) {
    if (table[linear].trainable) continue;
    const LoraSize size = sizes.of(table[linear].module());
    if (settings.loftq) round_for_loftq(settings, linear, size.rank, table);
    table.add_lora(linear, size);
    if (!settings.dora) continue;
    require_block_linear_for_dora(settings, table[linear]);
    table.add_magnitude(linear);
  }
  if (!settings.target_parameters.empty() && (settings.dropout > 0 || settings.loftq || settings.dora)) {
    throw InputError(settings.target_parameters_place,
                     "`lora_target_parameters` takes no dropout and no LoftQ or DoRA, as in PEFT",
                     settings.loftq  ? "Remove `peft`"
                     : settings.dora ? "Remove `peft_use_dora`"
                                     : "Set `lora_dropout: 0`");
  }
  add_stacked_lora(settings, sizes, table);
  if (table.size() == rows_before) {
    throw InputError(settings.targets_place, "no linear layer is left for LoRA",
                     "Name some in `lora_target_modules` that are not in `lora_modules_to_save`");
  }
  if (!settings.allow_unmatched) sizes.require_all_used();
  add_token_rows(settings, table);
}

void save_scalar_head(const ParameterTable& table, LoraSettings& settings) {
  for (const Parameter& parameter : table.parameters()) {
    if (parameter.role != Role::scalar_head) continue;
    std::erase(settings.modules_to_save, "lm_head");
    std::erase(settings.targets.suffixes, "lm_head");
    if (!is_saved(parameter.name, settings.modules_to_save)) settings.modules_to_save.push_back(parameter.module());
  }
}

LoraSettings lora_settings_from(const config::Config& config, const ParameterTable& table) {
  LoraSettings settings{.rank_stabilised = config.peft_use_rslora,
                        .loftq = config.loftq,
                        .dora = config.peft_use_dora,
                        .rank_pattern = config.lora_rank_pattern,
                        .alpha_pattern = config.lora_alpha_pattern,
                        .trainable_tokens = config.peft_trainable_token_indices,
                        .targets = config.lora_target_modules,
                        .target_parameters = config.lora_target_parameters,
                        .modules_to_save = config.lora_modules_to_save,
                        .spares_tower = config.freeze_mm_modules,
                        .targets_place = config.place_of("lora_target_modules"),
                        .target_parameters_place = config.place_of("lora_target_parameters"),
                        .modules_to_save_place = config.place_of("lora_modules_to_save"),
                        .dora_place = config.place_of("peft_use_dora"),
                        .rank_pattern_place = config.place_of("lora_rank_pattern"),
                        .alpha_pattern_place = config.place_of("lora_alpha_pattern"),
                        .trainable_tokens_place = config.place_of("peft_trainable_token_indices")};
  settings.rank = config.lora_r.value_or(settings.rank);
  settings.alpha = config.lora_alpha.value_or(settings.alpha);
  settings.dropout = config.lora_dropout.value_or(settings.dropout);
  settings.keep_tied = table.has_tied_head() && !config.is_set("peft_ensure_weight_tying") &&
                       std::ranges::all_of(names_of(table[0]),
                                           [&](const auto& name) { return is_saved(name, settings.modules_to_save); });

  save_scalar_head(table, settings);

  std::set<std::string> all_linears;
  for (const Parameter& parameter : table.parameters()) {
    if (!parameter.is_block_linear() || !takes_lora(parameter, settings)) continue;
    if (!table.is_of_tower(parameter)) {
      all_linears.insert(last_part(parameter.module()));
    } else if (!settings.spares_tower) {
      all_linears.insert(parameter.module());
    }
  }
  if (config.lora_target_linear) {
    for (const std::string& module : adapted_ends(settings, table)) all_linears.insert(last_part(module));
    settings.targets = {{all_linears.begin(), all_linears.end()}};
  } else if (!settings.targets.pattern && settings.targets.suffixes.empty() && settings.target_parameters.empty()) {
    // PEFT's default: the query and the value, or the one matrix that holds them.
    const auto first = std::ranges::find_if(table.parameters(), &Parameter::is_block_linear);
    settings.targets.suffixes = {last_part(first->module())};
    if (all_linears.contains("v_proj")) settings.targets.suffixes = {"q_proj", "v_proj"};
  }
  return settings;
}

std::vector<std::string> narrow_targets(const config::Config& config, const ParameterTable& table,
                                        LoraSettings& settings) {
  if (config.unfrozen_parameters.empty()) return {};
  if (table.has_tied_head()) return narrow_targets(config, untied(table), settings);
  const Place place = config.place_of("unfrozen_parameters");
  const std::set<ParameterId> targets = match_targets(settings, table);
  std::set<ParameterId> kept;
  std::vector<std::string> idle;
  for (const std::string& pattern : config.unfrozen_parameters) {
    std::set<ParameterId> matched = match_unfrozen(pattern, place, table);
    std::erase_if(matched, [&](ParameterId id) { return !targets.contains(id); });
    if (matched.empty()) idle.push_back(pattern);
    kept.merge(matched);
  }
  if (kept.empty()) {
    throw InputError(place, "`unfrozen_parameters` matches none of the adapter's layers",
                     "Remove it, and list the layers to train in full under `lora_modules_to_save`");
  }
  if (kept == targets) return idle;
  settings.targets = {};
  for (const ParameterId id : kept) settings.targets.suffixes.push_back(table[id].module());
  return idle;
}

void quantise_frozen_linears(const config::DeviceConfig& config, bool has_adapter, ParameterTable& table) {
  for (ParameterId id = 0; id < table.size() && (config.load_in_4bit || config.load_in_8bit); ++id) {
    if (table[id].is_block_linear() && !table[id].is_quantised() && !(has_adapter && table[id].trainable))
      table.quantise(id, config.load_in_4bit ? kernels::Quantisation::nf4 : kernels::Quantisation::int8);
  }
}

LoraSettings with_whole_names(LoraSettings settings, const ParameterTable& table) {
  std::set<std::string> saved;
  settings.targets = {};
  for (const Parameter& parameter : table.parameters()) {
    if (parameter.role == Role::lora_a && parameter.adapted_stack.empty())
      settings.targets.suffixes.push_back(parameter.name.substr(0, parameter.name.rfind(".lora_")));
    if (settings.spares_tower && table.is_of_tower(parameter)) continue;
    for (const std::string& name : parameter.is_of_adapter() ? std::vector<std::string>() : names_of(parameter)) {
      for (const std::string& module : modules_around(name)) {
        if (is_saved(module + ".", settings.modules_to_save)) saved.insert(module);
      }
    }
  }
  std::erase_if(saved, [&](const std::string& module) { return is_saved(module, settings.modules_to_save); });
  settings.modules_to_save.assign(saved.begin(), saved.end());
  return settings;
}

void freeze_tower(ParameterTable& table) {
  for (ParameterId id = 0; id < table.size(); ++id) {
    if (table.is_of_tower(table[id])) table.set_trainable(id, false);
  }
}

void freeze_all_but(const std::vector<std::string>& patterns, const Place& place, ParameterTable& table) {
  for (ParameterId id = 0; id < table.size(); ++id) table.set_trainable(id, false);
  for (const std::string& pattern : patterns) {
    for (const ParameterId id : match_unfrozen(pattern, place, table)) table.set_trainable(id, true);
  }
}

}  // namespace drover::params
