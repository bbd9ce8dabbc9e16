// Chooses how to multiply two matrices, and widens bf16 a panel at a time where the processor cannot multiply it.
#include "kernels/cpu/product_paths.h"
#include "kernels/cpu/work.h"

namespace drover::kernels::cpu {
namespace {

constexpr int64_t few_rows = 16;
// A product with a side this short uses each element so seldom that widening it into a far cache would double its time.
constexpr int64_t thin_side = 64;

struct Sizes {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
};

// Three panels of at most 20 MiB together, for all threads; and of about 300 KiB, for one thread of a thin product.
constexpr Sizes large_panels{2048, 1024, 1024};
constexpr Sizes thin_panels{256, 256, 256};

// The size that cuts `total` into the fewest panels, all about alike.
int64_t panel_size(int64_t total, int64_t most) {
  return std::min(total, round_up(divide_up(total, divide_up(total, most)), line_floats));
}

bool is_plain_float(const Matrix& matrix) { return matrix.element == Element::f32 && matrix.stride >= matrix.columns; }

Matrix operand_block(const Matrix& matrix, bool transposed, int64_t row, int64_t rows, int64_t column,
                     int64_t columns) {
  return transposed ? block_of(matrix, column, columns, row, rows) : block_of(matrix, row, rows, column, columns);
}

// Scratch that holds the fp32 form of one block of an operand.
class Panel {
 public:
  explicit Panel(float* memory) : memory_(memory) {}

  Matrix widen(const Matrix& block) {
    if (is_plain_float(block)) return block;
    const Matrix wide = float_matrix(memory_, block.rows, block.columns, block.columns);
    if (block.data != held_.data || block.rows != held_.rows || block.columns != held_.columns) {
      dropout_add(block, {}, {}, wide);
      held_ = block;
    }
    return wide;
  }

 private:
  float* memory_;
  Matrix held_;
};

void panel_product(const Matrix& a, const Matrix& b, const Matrix& out, int64_t depth, const ProductOptions& options,
                   Sizes most) {
  const int64_t row_step = panel_size(out.rows, most.rows);
  const int64_t column_step = panel_size(out.columns, most.columns);
  const int64_t depth_step = panel_size(depth, most.depth);
  const int64_t a_floats = round_up(row_step * depth_step, line_floats);
  const int64_t b_floats = round_up(depth_step * column_step, line_floats);
  const bool in_place = is_plain_float(out);
  float* const memory = scratch(a_floats + b_floats + (in_place ? 0 : row_step * column_step));
  Panel a_panel(memory);
  Panel b_panel(memory + a_floats);

  for (int64_t row = 0; row < out.rows; row += row_step) {
    const int64_t rows = std::min(row_step, out.rows - row);
    for (int64_t column = 0; column < out.columns; column += column_step) {
      const int64_t columns = std::min(column_step, out.columns - column);
      const Matrix target = block_of(out, row, rows, column, columns);
      const Matrix sums = in_place ? target : float_matrix(memory + a_floats + b_floats, rows, columns, columns);
      ProductOptions step = options;
      step.accumulate = options.accumulate && in_place;
      step.bias = options.bias ? options.bias + column : nullptr;
      for (int64_t done = 0; done < depth; done += depth_step) {
        const int64_t more = std::min(depth_step, depth - done);
        float_product(a_panel.widen(operand_block(a, options.transpose_a, row, rows, done, more)),
                      b_panel.widen(operand_block(b, options.transpose_b, done, more, column, columns)), sums, step);
        step.accumulate = true;
        step.bias = nullptr;
      }
      if (!in_place) dropout_add(sums, options.accumulate ? target : Matrix{}, {}, target);
    }
  }
}

// Each thread takes a part of the longer side of `out`.
void thin_product(const Matrix& a, const Matrix& b, const Matrix& out, int64_t depth, const ProductOptions& options) {
  const int64_t side = std::max(out.rows, out.columns);
  const int64_t lines = divide_up(side, line_floats);
  const int parts = threads_for(lines, std::min(out.rows, out.columns) * depth);
  for_each_part(parts, lines, [&](int, int64_t begin, int64_t end) {
    const int64_t first = begin * line_floats;
    const int64_t count = std::min(end * line_floats, side) - first;
    if (side == out.rows) {
      return panel_product(operand_block(a, options.transpose_a, first, count, 0, depth), b,
                           block_of(out, first, count, 0, out.columns), depth, options, thin_panels);
    }
    ProductOptions own = options;
    if (own.bias) own.bias += first;
    panel_product(a, operand_block(b, options.transpose_b, 0, depth, first, count),
                  block_of(out, 0, out.rows, first, count), depth, own, thin_panels);
  });
}

// A sum of no terms leaves only the bias.
void empty_product(const Matrix& out, const ProductOptions& options) {
  const std::vector<float> zeros(out.columns);
  const Matrix bias = float_matrix(options.bias ? options.bias : zeros.data(), out.rows, out.columns, 0);
  dropout_add(bias, options.accumulate ? out : Matrix{}, {}, out);
}

}  // namespace

void product(const Matrix& a, const Matrix& b, const Matrix& out, const ProductOptions& options) {
  const int64_t depth = options.transpose_a ? a.rows : a.columns;
  if (out.rows == 0 || out.columns == 0) return;
  if (depth == 0) return empty_product(out, options);
  if (out.rows <= few_rows && !options.transpose_a) return few_rows_product(a, b, out, options);
  if (is_plain_float(a) && is_plain_float(b) && is_plain_float(out)) return float_product(a, b, out, options);
  if (has_fast_bf16() && try_primitive_product(a, b, out, options)) return;
  if (std::min({out.rows, out.columns, depth}) <= thin_side) return thin_product(a, b, out, depth, options);
  panel_product(a, b, out, depth, options, large_panels);
}

}  // namespace drover::kernels::cpu
