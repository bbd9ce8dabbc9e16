// Every GPU kernel, as data that a runtime launches. kernels/gpu/team.h says how.
#pragma once

#include <variant>

#include "kernels/gpu/elementwise.h"
#include "kernels/gpu/norm.h"
#include "kernels/gpu/softmax.h"
#include "kernels/gpu/weights.h"

namespace drover::kernels::gpu {

struct Kernel {
  std::variant<DropoutAdd, Rotary, ActivationForward, ActivationBackward, NormForward, NormBackward, CrossEntropy,
               AttendToPast, Dequantise, AdamW, AdamW8Bit>
      work;
};

}  // namespace drover::kernels::gpu
