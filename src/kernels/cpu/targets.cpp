// Lists and chooses the SIMD targets that Highway dispatches to.
#include <hwy/targets.h>

#include <stdexcept>

#include "kernels/cpu/kernels.h"

namespace drover::kernels::cpu {
namespace {

// Asked once, because choosing a target hides the others from Highway.
const std::vector<int64_t>& usable_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const int64_t target : usable_targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void use_simd_target(const std::string& name) {
  for (const int64_t target : usable_targets()) {
    if (name == hwy::TargetName(target)) return hwy::SetSupportedTargetsForTest(target);
  }
  throw std::invalid_argument("use_simd_target: " + name + " is not one of simd_targets()");
}

}  // namespace drover::kernels::cpu
