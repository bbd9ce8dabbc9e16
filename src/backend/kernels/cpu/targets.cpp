// Lists and chooses the SIMD targets that Highway dispatches to.
#include <hwy/targets.h>

#include <stdexcept>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/matmul_paths.h"

namespace drover::kernels::cpu {
namespace {

// Asked once, because choosing a target hides the others from Highway.
const std::vector<int64_t>& usable_targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

int64_t& current_target() {
  static int64_t target = usable_targets().front();
  return target;
}

}  // namespace

// Better targets have lower numbers.
bool target_has_avx512() { return HWY_ARCH_X86 && current_target() <= HWY_AVX3; }

bool target_multiplies_bf16() { return current_target() == HWY_AVX3_ZEN4; }

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const int64_t target : usable_targets()) names.emplace_back(hwy::TargetName(target));
  return names;
}

void use_simd_target(const std::string& name) {
  for (const int64_t target : usable_targets()) {
    if (name != hwy::TargetName(target)) continue;
    current_target() = target;
    return hwy::SetSupportedTargetsForTest(target);
  }
  throw std::invalid_argument("use_simd_target: " + name + " is not one of simd_targets()");
}

}  // namespace drover::kernels::cpu
