#include "params/stacked_lora.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "params/trainable.h"

namespace drover::params {
namespace {

std::string module_of(const std::string& stack) { return stack.substr(0, stack.rfind('.')); }
// PEFT wraps a module once for each of its stacks, so the first stack's matrices are in the inner wrapper.
std::string inner_wrapper(const std::string& stack) { return module_of(stack) + ".base_layer"; }

struct Stack {
  std::string name;
  Parameter whole;  // One expert's matrices, joined.
};

std::vector<Stack> stacks_of(const ParameterTable& table) {
  std::vector<Stack> stacks;
  for (const Parameter& part : table.parameters()) {
    if (!part.file.stack || !part.expert || part.expert->index > 0) continue;
    if (stacks.empty() || stacks.back().name != part.file.stack->name_in_memory) {
      stacks.push_back({part.file.stack->name_in_memory, part});
      continue;
    }
    Parameter& whole = stacks.back().whole;
    whole.shape[0] += part.shape[0];
    whole.row_parts.insert(whole.row_parts.end(), part.row_parts.begin(), part.row_parts.end());
  }
  return stacks;
}

bool matches(const Stack& stack, const std::string& target) { return ("." + stack.name).ends_with("." + target); }

void require_match(const std::vector<Stack>& stacks, const std::string& target, const LoraSettings& settings) {
  std::set<std::string> endings;
  for (const Stack& stack : stacks) {
    if (matches(stack, target)) return;
    endings.insert(stack.name.substr(module_of(stack.name).rfind('.') + 1));
  }
  std::string remedy = fmt::format("Use `{}`", fmt::join(endings, "` or `"));
  if (stacks.empty()) remedy = "Remove `lora_target_parameters`: this model has no experts";
  // A saved adapter holds matrices for the target, which an edit of its config would lose.
  if (settings.allow_unmatched) remedy = merge_with_peft_remedy;
  throw InputError(settings.target_parameters_place,
                   fmt::format("the LoRA target parameter `{}` matches no stack of experts", target), remedy);
}

}  // namespace

void add_stacked_lora(const LoraSettings& settings, LoraSizes& sizes, ParameterTable& table) {
  const std::vector<std::string>& targets = settings.target_parameters;
  std::vector<Stack> stacks = stacks_of(table);
  for (const std::string& target : targets) require_match(stacks, target, settings);
  std::erase_if(stacks, [&](const Stack& stack) {
    return std::ranges::none_of(targets, [&](const std::string& target) { return matches(stack, target); });
  });
  for (auto stack = stacks.begin(); stack != stacks.end(); ++stack) {
    const bool is_inner = stack + 1 != stacks.end() && module_of(stack[1].name) == module_of(stack->name);
    const std::string module = is_inner ? inner_wrapper(stack->name) : module_of(stack->name);
    const Parameter& base = stack->whole;
    const auto [rank, scale] = sizes.of(stack->name);
    const int64_t ranks = rank * base.expert.value().count;
    table.add({.name = lora_a_name(module),
               .shape = {ranks, base.shape[1]},
               .role = Role::lora_a,
               .initialiser = {Initialiser::Kind::fan_in},
               .policy = Policy::matrix(),
               .columns = base.columns,
               .has_partial_gradient = !base.columns,
               .unit = base.unit,
               .adapted_stack = stack->name,
               .lora_scale = scale});
    table.add({.name = lora_b_name(module),
               .shape = {base.shape[0], ranks},
               .role = Role::lora_b,
               .policy = Policy::matrix(),
               .row_parts = base.row_parts,
               .has_partial_gradient = base.row_parts.empty(),
               .unit = base.unit,
               .adapted_stack = stack->name});
  }
}

std::optional<StackedLoraIds> find_stacked_lora(const ParameterTable& table, const Parameter& expert_matrix) {
  if (!expert_matrix.file.stack) return std::nullopt;
  const std::string& stack = expert_matrix.file.stack->name_in_memory;
  for (const std::string& module : {module_of(stack), inner_wrapper(stack)}) {
    if (const auto a = table.find(lora_a_name(module)); a && table[*a].adapted_stack == stack)
      return StackedLoraIds{*a, table.at(lora_b_name(module))};
  }
  return std::nullopt;
}

}  // namespace drover::params
