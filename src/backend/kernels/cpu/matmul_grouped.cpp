// Matmuls for each of several groups of rows, such as each expert's tokens.
#include <atomic>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/work.h"

namespace drover::kernels::cpu {
namespace {

struct Group {
  int64_t index, first, rows;

  Matrix rows_of(const Matrix& all) const { return block_of(all, first, rows, 0, all.columns); }
  Matrix own(const Matrices& all) const {
    return block_of(all.first, 0, all.first.rows, index * all.spacing, all.first.columns);
  }
};

// Threads share a large group's matmul. The small ones get a thread each, which saves waiting at the end of each.
template <class Multiply>
void for_each_group(std::span<const int32_t> ends, const Multiply& multiply) {
  std::vector<Group> groups;
  for (int64_t index = 0, first = 0; index < std::ssize(ends); first = ends[index++]) {
    if (first < ends[index]) groups.push_back({index, first, ends[index] - first});
  }
  std::ranges::sort(groups, std::greater(), &Group::rows);
  const int64_t threads = omp_get_max_threads();
  size_t large = 0;
  for (; large < groups.size() && 8 * threads * groups[large].rows > ends.back(); ++large) multiply(groups[large]);
  if (large == groups.size()) return;
  std::atomic<size_t> next = large;
  for_each_part(static_cast<int>(std::min<size_t>(threads, groups.size() - large)), threads,
                [&](int, int64_t, int64_t) {
                  for (size_t index = next++; index < groups.size(); index = next++) multiply(groups[index]);
                });
}

}  // namespace

void grouped_matmul(const Matrix& a, const Matrices& b, std::span<const int32_t> ends, const Matrix& out,
                    const MatmulOptions& options) {
  for_each_group(ends, [&](const Group& group) {
    std::vector<LowRank> terms;
    for (const LowRank& term : options.low_rank)
      terms.push_back({group.rows_of(term.a), {group.own(term.b)}, term.transpose_b, term.first_column});
    MatmulOptions own = options;
    own.low_rank = terms;
    matmul(group.rows_of(a), group.own(b), group.rows_of(out), own);
  });
}

void grouped_weight_gradient(const Matrix& out_grad, const Matrix& x, std::span<const int32_t> ends, float scale,
                             const Matrices& gradients) {
  for_each_group(ends, [&](const Group& group) {
    matmul(group.rows_of(out_grad), group.rows_of(x), group.own(gradients),
           {.transpose_a = true, .accumulate = true, .scale = scale});
  });
}

}  // namespace drover::kernels::cpu
