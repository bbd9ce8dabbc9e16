// Chooses how to multiply two matrices.
#include "kernels/cpu/product_paths.h"
#include "kernels/cpu/work.h"

namespace drover::kernels::cpu {
namespace {

constexpr int64_t few_rows = 16;

// A sum of no terms leaves only the bias.
void empty_product(const Matrix& out, const ProductOptions& options) {
  const std::vector<float> zeros(out.columns);
  const Matrix bias = float_matrix(options.bias ? options.bias : zeros.data(), out.rows, out.columns, 0);
  dropout_add(bias, options.accumulate ? out : Matrix{}, {}, out);
}

}  // namespace

bool has_fast_bf16() { return target_multiplies_bf16() || uses_onednn(); }

void product(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options) {
  const int64_t depth = options.transpose_a ? a.rows : a.columns;
  if (out.rows == 0 || out.columns == 0) return;
  if (depth == 0) return empty_product(out, options);
  if (out.rows <= few_rows && !options.transpose_a) return few_rows_product(a, b, out, options);
  if (a.element == Element::bf16 && uses_onednn() && try_onednn_product(a, b, out, options)) return;
  packed_product(a, b, out, options);
}

}  // namespace drover::kernels::cpu
