// The rank and scale of each adapted layer: the adapter's own, or those of PEFT's `rank_pattern` and `alpha_pattern`.
#pragma once

#include <regex>

#include "params/trainable.h"

namespace drover::params {

class LoraSizes {
 public:
  // Keeps the reference. Throws InputError for a pattern that is no regular expression.
  explicit LoraSizes(const LoraSettings& settings);

  LoraSize usual() const { return size(settings_.rank, settings_.alpha); }
  LoraSize of(const std::string& module);
  // Throws InputError for a pattern that has decided none of the modules so far.
  void require_all_used() const;

 private:
  struct Rule {
    std::string pattern;
    std::regex expression;
    double value;
    Place place;
    bool is_used = false;
  };

  LoraSize size(int64_t rank, double alpha) const;

  const LoraSettings& settings_;
  std::vector<Rule> ranks_, alphas_;
  std::string example_;  // Of a module's name.
};

}  // namespace drover::params
