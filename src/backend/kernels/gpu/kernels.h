// Every GPU kernel, as data that a runtime launches. backend/kernels/gpu/team.h says how.
#pragma once

#include <variant>

#include "backend/kernels/gpu/activation.h"
#include "backend/kernels/gpu/band_softmax.h"
#include "backend/kernels/gpu/cached_attention.h"
#include "backend/kernels/gpu/elementwise.h"
#include "backend/kernels/gpu/logits.h"
#include "backend/kernels/gpu/norm.h"
#include "backend/kernels/gpu/optimizer.h"
#include "backend/kernels/gpu/quantised.h"

namespace drover::kernels::gpu {

struct Kernel {
  std::variant<DropoutAdd, Rotary, SoftCap, ColumnSums, SumGatheredRows, ActivationForward, ActivationBackward,
               NormForward<narrow_team>, NormForward<wide_team>, NormBackward<narrow_team>, NormBackward<wide_team>,
               CrossEntropy, Sample, AttendToCache, JoinSplits, BandSoftmaxForward, BandSoftmaxBackward, Dequantise,
               LargestMagnitude, CastToFp8, SumOfSquares, AdamW, AdamW8Bit>
      work;
};

}  // namespace drover::kernels::gpu
