// Chooses how to multiply two matrices.
#include "backend/kernels/cpu/matmul_paths.h"
#include "backend/kernels/cpu/work.h"

namespace drover::kernels::cpu {
namespace {

// Up to so many rows, each of these paths is faster than the next.
constexpr int64_t rows_of_dot_products = 7, rows_of_combined_rows = 16, rows_when_swapped = 64;
constexpr int64_t deepest_fused_term = 512;

// A sum of no terms leaves only the bias.
void empty_matmul(const Matrix& out, const MatmulOptions& options) {
  const std::vector<float> zeros(out.columns);
  const Matrix bias = float_matrix(options.bias ? options.bias : zeros.data(), out.rows, out.columns, 0);
  dropout_add(bias, options.accumulate ? out : Matrix{}, {}, out);
}

using Path = void (*)(const Matrix&, const Matrix&, const Matrix&, const MatmulOptions&);

void through_onednn(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  if (!try_onednn_matmul(a, b, out, options)) packed_matmul(a, b, out, options);
}

Path path_for(const Matrix& a, const Matrix& out, const MatmulOptions& options) {
  const bool is_plain = !options.transpose_a;
  if (is_plain && out.rows <= (options.transpose_b ? rows_of_dot_products : rows_of_combined_rows))
    return few_rows_matmul;
  if (a.element == Element::bf16 && uses_onednn() && out.rows > rows_of_combined_rows) return through_onednn;
  return is_plain && options.transpose_b && out.rows <= rows_when_swapped ? swapped_matmul : packed_matmul;
}

// A term's columns are a matmul of their own, in which the term only adds to the depth.
void multiply_with_terms(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  int64_t done = 0;
  const auto multiply_up_to = [&](int64_t end, std::span<const LowRank> term) {
    const int64_t count = end - done;
    MatmulOptions part = options;
    part.bias = options.bias ? options.bias + done : nullptr;
    part.low_rank = term;
    if (count > 0) {
      packed_matmul(a,
                    options.transpose_b ? block_of(b, done, count, 0, b.columns) : block_of(b, 0, b.rows, done, count),
                    block_of(out, 0, out.rows, done, count), part);
    }
    done = end;
  };
  for (const LowRank& term : options.low_rank) {
    multiply_up_to(term.first_column, {});
    multiply_up_to(term.first_column + term.columns(), {&term, 1});
  }
  multiply_up_to(out.columns, {});
}

}  // namespace

bool has_fast_bf16() { return target_multiplies_bf16() || uses_onednn(); }

void matmul(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  if (out.rows == 0 || out.columns == 0) return;
  const bool is_empty = (options.transpose_a ? a.rows : a.columns) == 0;
  const Path path = path_for(a, out, options);
  const auto is_shallow = [](const LowRank& term) { return term.a.columns <= deepest_fused_term; };
  if (!is_empty && path == packed_matmul && !options.transpose_a && std::ranges::all_of(options.low_rank, is_shallow))
    return multiply_with_terms(a, b, out, options);

  MatmulOptions base = options;
  base.low_rank = {};
  is_empty ? empty_matmul(out, base) : path(a, b, out, base);
  for (const LowRank& term : options.low_rank) {
    matmul(term.a, term.b.first, block_of(out, 0, out.rows, term.first_column, term.columns()),
           {.transpose_b = term.transpose_b, .accumulate = true, .scale = options.scale});
  }
}

}  // namespace drover::kernels::cpu
