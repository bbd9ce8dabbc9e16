#include "params/lora_sizes.h"

#include <fmt/format.h>

#include <cmath>

#include "params/name_pattern.h"

namespace drover::params {

LoraSizes::LoraSizes(const LoraSettings& settings) : settings_(settings) {
  const auto add = [](const auto& patterns, const Place& place, std::vector<Rule>& rules) {
    for (const auto& [pattern, value] : patterns) {
      compile_pattern(pattern, place, "Use ECMAScript syntax, or a layer's name");
      rules.push_back(
          {pattern, std::regex(fmt::format(R"((?:.*\.)?(?:{}))", pattern)), static_cast<double>(value), place});
    }
  };
  add(settings.rank_pattern, settings.rank_pattern_place, ranks_);
  add(settings.alpha_pattern, settings.alpha_pattern_place, alphas_);
}

LoraSize LoraSizes::size(int64_t rank, double alpha) const {
  const auto divisor = static_cast<double>(rank);
  return {rank, static_cast<float>(alpha / (settings_.rank_stabilised ? std::sqrt(divisor) : divisor))};
}

LoraSize LoraSizes::of(const std::string& module) {
  example_ = module;
  const auto value_in = [&](std::vector<Rule>& rules, double usual) {
    for (Rule& rule : rules) {
      if (!std::regex_match(module, rule.expression)) continue;
      rule.is_used = true;
      return rule.value;
    }
    return usual;
  };
  return size(std::llround(value_in(ranks_, static_cast<double>(settings_.rank))), value_in(alphas_, settings_.alpha));
}

void LoraSizes::require_all_used() const {
  for (const std::vector<Rule>* rules : {&ranks_, &alphas_}) {
    const auto idle = std::ranges::find(*rules, false, &Rule::is_used);
    if (idle == rules->end()) continue;
    throw InputError(
        idle->place,
        fmt::format("the pattern `{}` matches no adapted layer, or only those of an earlier one", idle->pattern),
        fmt::format("It must match the last dotted parts of a name such as `{}`", example_));
  }
}

}  // namespace drover::params
