// What a GPU kernel is written against, so that the same code runs on the host in tests.
//
// A kernel is plain data with `tasks()` independent tasks. Each is done by a team of threads, all of which call
// `kernel(team, task)`. A team has `rank()` and `size()`, and `sum(x)` and `max(x)`, which wait for all of its threads
// and give each the result. `team_size` is the kernel's choice on a GPU, but any size gives the same up to rounding.
// kernels/cpu/kernels.h states the arithmetic.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cmath>

#include "kernels/types.h"

#define DROVER_ANYWHERE C10_HOST_DEVICE

namespace drover::kernels::gpu {

DROVER_ANYWHERE inline float get(const Matrix& matrix, int64_t row, int64_t column) {
  const int64_t index = row * matrix.stride + column;
  if (matrix.element == Element::bf16) return static_cast<const c10::BFloat16*>(matrix.data)[index];
  if (matrix.element == Element::f16) return static_cast<const c10::Half*>(matrix.data)[index];
  return static_cast<const float*>(matrix.data)[index];
}

DROVER_ANYWHERE inline void set(const Matrix& matrix, int64_t row, int64_t column, float value) {
  const int64_t index = row * matrix.stride + column;
  if (matrix.element == Element::bf16) {
    static_cast<c10::BFloat16*>(matrix.data)[index] = value;
  } else if (matrix.element == Element::f16) {
    static_cast<c10::Half*>(matrix.data)[index] = value;
  } else {
    static_cast<float*>(matrix.data)[index] = value;
  }
}

// Calls visit(index) for this thread's share of [0, count), which is the same on every call.
template <class Team, class Visit>
DROVER_ANYWHERE void share_out(const Team& team, int64_t count, const Visit& visit) {
  for (int64_t index = team.rank(); index < count; index += team.size()) visit(index);
}

template <class Team, class Term>
DROVER_ANYWHERE float sum_over(const Team& team, int64_t count, const Term& term) {
  float sum = 0;
  share_out(team, count, [&](int64_t index) { sum += term(index); });
  return team.sum(sum);
}

}  // namespace drover::kernels::gpu
