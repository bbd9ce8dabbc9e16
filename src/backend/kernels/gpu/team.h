// What a GPU kernel is written against, so that the same code runs on the host in tests.
//
// A kernel is plain data with `tasks()` independent tasks. Each is done by a team of threads, all of which call
// `kernel(team, task, views...)`, with the views of views.h. `team_size` is the kernel's choice on a GPU, but any size
// gives the same up to rounding. backend/kernels/cpu/kernels.h states the arithmetic. A team has:
//
//   rank(), size()
//   sync()            waits for all of its threads, whose writes are then visible to each other
//   sum(x), max(x)    wait too, and give each thread the result
//   shared<T>()       an uninitialised T that its threads share; only for teams of more than 32
//   add(&total, x)    atomic among all teams
//   raise(&most, x)   the same for the maximum of floats that are not negative
#pragma once

#include <cfloat>
#include <cmath>

#include "backend/kernels/gpu/views.h"

namespace drover::kernels::gpu {

// Calls visit(index) for this thread's share of the packs in [0, count), which is the same on every call.
template <int step, class Team, class Visit>
DROVER_ANYWHERE void share_out(const Team& team, int64_t count, const Visit& visit) {
  for (int index = step * team.rank(); index < count; index += step * team.size()) visit(index);
}

// The same for a row that may end in part of a pack, whose elements go to single(index).
template <int step, class Team, class Packed, class Single>
DROVER_ANYWHERE void share_out_row(const Team& team, int64_t count, const Packed& packed, const Single& single) {
  const int whole = static_cast<int>(count) / step * step;
  share_out<step>(team, whole, packed);
  share_out<1>(team, count - whole, [&](int index) { single(whole + index); });
}

// The sum of all elements of the packs term(index).
template <int step, class Team, class Term>
DROVER_ANYWHERE float sum_over(const Team& team, int64_t count, const Term& term) {
  float sum = 0;
  share_out<step>(team, count, [&](int index) {
    const Pack<step> terms = term(index);
    for_each_lane<step>([&](int lane) { sum += terms[lane]; });
  });
  return team.sum(sum);
}

constexpr int64_t runs_in(int64_t count, int64_t run) { return (count + run - 1) / run; }
// The length of the run that starts at `first`.
constexpr int run_length(int64_t count, int64_t first, int run) {
  return count - first < run ? static_cast<int>(count - first) : run;
}

// The largest of some values, and the sum of exp(value - largest), in one pass.
struct RunningSoftmax {
  float largest = -FLT_MAX;
  float sum = 0;

  template <size_t step>
  DROVER_ANYWHERE void add(const std::array<float, step>& values) {
    const float before = largest;
    for_each_lane<step>([&](int lane) { largest = fmaxf(largest, values[lane]); });
    sum *= expf(before - largest);
    for_each_lane<step>([&](int lane) { sum += expf(values[lane] - largest); });
  }

  template <class Team>
  DROVER_ANYWHERE RunningSoftmax over(const Team& team) const {
    const float of_all = team.max(largest);
    return {of_all, team.sum(sum * expf(largest - of_all))};
  }
};

}  // namespace drover::kernels::gpu
