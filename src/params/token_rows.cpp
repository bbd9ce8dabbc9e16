#include "params/token_rows.h"

#include <fmt/format.h>

#include <set>

namespace drover::params {
namespace {

// The embedding's module, and the head's if the model has one.
std::vector<std::string> ends_of(const ParameterTable& table) {
  std::vector<std::string> modules = {table[0].module()};
  if (table.has_tied_head()) modules.push_back(table[0].tied_name.substr(0, table[0].tied_name.rfind('.')));
  for (const Parameter& parameter : table.parameters()) {
    if (parameter.role == Role::head) modules.push_back(parameter.module());
  }
  return modules;
}

config::TokensByModule by_whole_name(const LoraSettings& settings, const ParameterTable& table) {
  const std::vector<std::string> modules = ends_of(table);
  config::TokensByModule found;
  for (const auto& entry : settings.trainable_tokens) {
    const auto module = std::ranges::find_if(modules, [&](const auto& name) { return name.ends_with(entry.first); });
    if (module == modules.end()) {
      throw InputError(settings.trainable_tokens_place,
                       fmt::format("`{}` is neither the token embedding nor the LM head", entry.first),
                       fmt::format("Use `{}`", fmt::join(modules, "` or `")));
    }
    found[*module] = entry.second;
  }
  return found;
}

void check_token_rows(const ParameterTable& table, const std::string& module, const std::vector<int64_t>& tokens,
                      const Place& place) {
  const Parameter& base = table[table.at(module + ".weight")];
  if (base.trainable || table.find(lora_a_name(module)) || table.find(lora_embedding_a_name(module))) {
    throw InputError(place, fmt::format("all rows of `{}` are trained already", module),
                     "Remove these token ids, or take it out of `lora_modules_to_save` and `lora_target_modules`");
  }
  for (std::set<int64_t> seen; const int64_t token : tokens) {
    if (token < 0 || token >= base.shape[0]) {
      throw InputError(place,
                       fmt::format("the token id {} is outside the {} rows of `{}`", token, base.shape[0], module),
                       "Add new tokens under `tokens`. They get the ids after the tokenizer's last");
    }
    if (!seen.insert(token).second)
      throw InputError(place, fmt::format("the token id {} is listed twice", token), "List it once");
  }
}

}  // namespace

bool token_rows_untie(const LoraSettings& settings, const ParameterTable& table) {
  config::TokensByModule tokens = by_whole_name(settings, table);
  const std::vector<std::string> modules = ends_of(table);
  return tokens.contains(modules.back()) && tokens[modules.back()] != tokens[modules.front()];
}

void add_token_rows(const LoraSettings& settings, ParameterTable& table) {
  const std::string head = ends_of(table).back();
  for (const auto& [module, tokens] : by_whole_name(settings, table)) {
    if (tokens.empty() || (module == head && table.has_tied_head())) continue;
    check_token_rows(table, module, tokens, settings.trainable_tokens_place);
    const Parameter base = table[table.at(module + ".weight")];
    // Each tensor-parallel rank has all of it, and uses the rows of its own tokens.
    table.add({.name = token_rows_name(module),
               .shape = {std::ssize(tokens), base.shape[1]},
               .role = Role::token_rows,
               .policy = {.is_in_compute_type = true, .decays = true},
               .has_partial_gradient = true,
               .tied_name = base.tied_name.empty() ? "" : token_rows_name(head),
               .unit = base.unit,
               .tokens = tokens});
  }
}

std::vector<int64_t> tokens_with_own_rows(const ParameterTable& table, const std::string& module) {
  const std::optional<ParameterId> rows = table.find(token_rows_name(module));
  return rows ? table[*rows].tokens : std::vector<int64_t>();
}

}  // namespace drover::params
