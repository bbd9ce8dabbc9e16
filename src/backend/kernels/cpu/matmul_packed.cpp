// Large matmuls. A thread packs a block of `b` into its second cache, and runs rows of `a` past it.
// Each sum is taken in an order that depends on the depth alone, so any thread may do any part.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/matmul_packed.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/lookahead.h"
#include "backend/kernels/cpu/matmul_operands_inl.h"
#include "backend/kernels/cpu/matmul_paths.h"
#include "backend/kernels/cpu/matmul_shares.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

// A block of `b` takes about 330 KiB. A transposed `a` is packed again for each block, so it gets wider ones, of twice
// that size on processors with 32 registers, whose caches are larger too.
struct BlockSize {
  int64_t depth, columns;  // In cells.
};
constexpr BlockSize deep_block{576, std::max<int64_t>(144, widest_stripe)};
constexpr BlockSize wide_block{288, std::max<int64_t>(72 * tile_rows, widest_stripe)};
// A shallow matmul, such as an adapter's, spends its time on `out`, and whole rows of that are the fastest to reach.
constexpr BlockSize shallow_block{48, 1728};

BlockSize block_size(int64_t depth, const Matrix& out, const MatmulOptions& options) {
  if (depth <= shallow_block.depth) return shallow_block;
  // The unrounded sums of a bf16 `out` would take too much scratch for a wide block.
  return options.transpose_a && out.element == Element::f32 ? wide_block : deep_block;
}

constexpr int64_t band_rows = MatmulShares::band_rows;

// What one stretch of the depth does with its sums: out = scale * sums + earlier + bias.
struct Destination {
  Matrix out;
  Matrix earlier;  // May have no data, or be `out`.
  const float* bias = nullptr;
  float scale = 1;
};

HWY_NOINLINE void write_tile(const float* sums, const Destination& to, int64_t first_row, int64_t first_column) {
  const int64_t columns = std::min(stripe_columns(), to.out.columns - first_column);
  for (int64_t row = first_row; row < std::min(first_row + tile_rows, to.out.rows); ++row, sums += stripe_columns()) {
    const Row earlier(to.earlier, row, first_column);
    const Row out(to.out, row, first_column);
    for_each_vector(columns, [&](int64_t at, int64_t count) DROVER_INLINE {
      Floats rest = earlier.exists() ? earlier.get(at, count) : zeros();
      if (to.bias) rest = hn::Add(rest, load(to.bias + first_column + at, count));
      out.set(at, count, hn::MulAdd(load(sums + at), splat(to.scale), rest));
    });
  }
}

// The next parts of the operands. Reading them from memory takes longer than packing them does.
struct Upcoming {
  Lookahead a, b;
};

// A tile's rows of `a`. Cell (row, step) is data[row * stride + step], or interleaved, data[tile_rows * step + row].
struct Rows {
  const float* data = nullptr;
  int64_t stride = 0;
  int64_t depth = 0;
  int64_t first = 0;  // In the destination.
};

// A low-rank term, which goes on with the sums of the last stretch while they are in registers.
struct Term {
  Matrix a;                // For all rows of the destination. It has no columns if there is no term.
  float* block = nullptr;  // Its `b`, packed.
  float* band = nullptr;
  Rows rows;  // The tile's rows of `a`.
};

template <bool paired, bool interleaved, int vectors>
HWY_INLINE void multiply_tile(const Rows& a, const float* stripe, const Term& term, const Destination& to,
                              int64_t column, bool is_direct, Upcoming& upcoming) {
  // Named one by one, since scalable vectors cannot form an array.
  Floats s00, s01, s02, s10, s11, s12, s20, s21, s22, s30, s31, s32;
  Floats s40, s41, s42, s50, s51, s52, s60, s61, s62, s70, s71, s72;
  const auto for_each_sum = [&](const auto& visit) DROVER_INLINE {
    const auto in_row = [&](int64_t row, Floats& sum0, Floats& sum1, Floats& sum2) DROVER_INLINE {
      visit(row, 0, sum0);
      if constexpr (vectors > 1) visit(row, lanes(), sum1);
      if constexpr (vectors > 2) visit(row, 2 * lanes(), sum2);
    };
    in_row(0, s00, s01, s02), in_row(1, s10, s11, s12), in_row(2, s20, s21, s22), in_row(3, s30, s31, s32);
    if constexpr (tile_rows > 4)
      in_row(4, s40, s41, s42), in_row(5, s50, s51, s52), in_row(6, s60, s61, s62), in_row(7, s70, s71, s72);
  };
  const int64_t out_stride = to.out.stride;
  const auto at_corner = [&](const auto& visit) DROVER_INLINE {
    const int64_t corner = a.first * out_stride + column;
    if (paired && to.out.element == Element::bf16) return visit(static_cast<hwy::bfloat16_t*>(to.out.data) + corner);
    visit(static_cast<float*>(to.out.data) + corner);
  };
  for_each_sum([&](int64_t, int64_t, Floats& sum) DROVER_INLINE { sum = zeros(); });
  if (is_direct) {
    at_corner([&](const auto* out) DROVER_INLINE {
      for_each_sum([&](int64_t row, int64_t at, Floats&)
                       DROVER_INLINE { __builtin_prefetch(out + row * out_stride + at, 1); });
    });
  }
  const float* factors = a.data;
  constexpr int64_t steps_between_fetches = 128 / tile_rows;
  for (int64_t rest = a.depth; rest > 0; rest -= steps_between_fetches) {
    if (!upcoming.a.fetch_some()) upcoming.b.fetch_some();
    // Unrolled by hand, this loop makes GCC spill sums.
#pragma GCC unroll 4
    for (int64_t left = std::min(rest, steps_between_fetches); left > 0;
         --left, stripe += stripe_columns(), factors += interleaved ? tile_rows : 1) {
      for_each_sum([&](int64_t row, int64_t at, Floats& sum) DROVER_INLINE {
        sum = multiply_add<paired>(splat(factors[interleaved ? row : row * a.stride]), load(stripe + at), sum);
      });
    }
  }
  if constexpr (!interleaved) {
    const Rows& more = term.rows;
    stripe = term.block + column * padded(more.depth);
    for (const float* step = more.data; step < more.data + more.depth; ++step, stripe += stripe_columns()) {
      for_each_sum([&](int64_t row, int64_t at, Floats& sum) DROVER_INLINE {
        sum = multiply_add<paired>(splat(step[row * more.stride]), load(stripe + at), sum);
      });
    }
  }
  if (is_direct && column + vectors * lanes() <= to.out.columns) {
    const Floats scale = splat(to.scale);
    const bool adds = to.earlier.data != nullptr;
    return at_corner([&](auto* out) DROVER_INLINE {
      for_each_sum([&](int64_t row, int64_t at, Floats& sum) DROVER_INLINE {
        auto* const place = out + row * out_stride + at;
        store(hn::MulAdd(sum, scale, adds ? load(place) : zeros()), place);
      });
    });
  }
  float sums[tile_rows * widest_stripe];
  for_each_sum([&](int64_t row, int64_t at, Floats& sum)
                   DROVER_INLINE { store(sum, sums + row * stripe_columns() + at); });
  write_tile(sums, to, a.first, column);
}

template <bool paired, bool interleaved>
HWY_NOINLINE void multiply_rows(const Rows a, const float* block, const Term& term, const Destination& to,
                                Upcoming& upcoming) {
  const bool is_direct = (paired || to.out.element == Element::f32) &&
                         (!to.earlier.data || to.earlier.data == to.out.data) && !to.bias &&
                         a.first + tile_rows <= to.out.rows;
  int64_t column = 0;
  for (; to.out.columns - column > 2 * lanes(); column += stripe_columns()) {
    multiply_tile<paired, interleaved, 3>(a, block + column * padded(a.depth), term, to, column, is_direct, upcoming);
  }
  const float* const stripe = block + column * padded(a.depth);
  if (to.out.columns - column > lanes())
    return multiply_tile<paired, interleaved, 2>(a, stripe, term, to, column, is_direct, upcoming);
  if (column < to.out.columns) multiply_tile<paired, interleaved, 1>(a, stripe, term, to, column, is_direct, upcoming);
}

Matrix operand_block(const Matrix& matrix, bool transposed, int64_t row, int64_t rows, int64_t column,
                     int64_t columns) {
  return transposed ? block_of(matrix, column, columns, row, rows) : block_of(matrix, row, rows, column, columns);
}

// Whether the rows of `a` can be read where they lie.
bool is_in_cells(const Matrix& a, bool paired) {
  if (!paired) return a.element == Element::f32;
  return a.columns % 2 == 0 && a.stride % 2 == 0 && reinterpret_cast<uintptr_t>(a.data) % sizeof(float) == 0;
}

// The tile from `row` on, where it lies if that is possible, and otherwise packed into `band`.
HWY_INLINE Rows tile_of(const Matrix& a, int64_t row, bool paired, float* band) {
  const int64_t depth = cells_for(a.columns, paired), padded_depth = padded(depth);
  const Matrix rows = block_of(a, row, std::min(tile_rows, a.rows - row), 0, a.columns);
  if (is_in_cells(a, paired) && rows.rows == tile_rows)
    return {static_cast<const float*>(rows.data), cells_for(a.stride, paired), depth, row};
  pack_along_rows(rows, paired, band, padded_depth);
  std::fill(band + rows.rows * padded_depth, band + tile_rows * padded_depth, 0.0F);
  return {band, padded_depth, depth, row};
}

// `a` is one stretch of the depth, for all rows of the destination.
template <bool paired>
void multiply_block(const Matrix& a, const float* block, float* band, Term term, const Destination& to,
                    Upcoming& upcoming) {
  for (int64_t row = 0; row < a.rows; row += tile_rows) {
    const int64_t next = std::min(row + tile_rows, a.rows);
    upcoming.a = Lookahead(block_of(a, next, std::min(tile_rows, a.rows - next), 0, a.columns));
    if (term.a.columns > 0) term.rows = tile_of(term.a, row, paired, term.band);
    multiply_rows<paired, false>(tile_of(a, row, paired, band), block, term, to, upcoming);
  }
}

template <bool paired>
void multiply_block_transposed(const Matrix& a, const float* block, float* band, const Destination& to,
                               Upcoming& upcoming) {
  const int64_t depth = cells_for(a.rows, paired);
  const auto pack_band = paired                      ? interleave_pairs
                         : a.element == Element::f32 ? interleave<float>
                                                     : interleave<hwy::bfloat16_t>;
  for (int64_t row = 0; row < a.columns; row += band_rows) {
    const int64_t rows = std::min(band_rows, a.columns - row);
    pack_band(block_of(a, 0, a.rows, row, rows), band);
    upcoming.a = Lookahead(block_of(a, 0, a.rows, row + rows, std::min(band_rows, a.columns - row - rows)));
    for (int64_t done = 0; done < rows; done += tile_rows) {
      multiply_rows<paired, true>({band + done * padded(depth), 0, depth, row + done}, block, {}, to, upcoming);
    }
  }
}

template <bool paired>
void multiply_in_blocks(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  const int64_t depth = options.transpose_a ? a.rows : a.columns;
  const int64_t cells = cells_for(depth, paired);
  const auto [most_depth, most_columns] = block_size(cells, out, options);
  const int64_t block_floats = round_up(padded(most_depth) * most_columns, line_floats);
  const int64_t band_floats = round_up(padded(most_depth) * std::max(band_rows, widest_stripe), line_floats);
  const int64_t depth_step = divide_up(cells, divide_up(cells, most_depth)) * (paired ? 2 : 1);
  const int threads = threads_for(out.rows * out.columns, divide_up(depth, line_floats));
  MatmulShares shares(out.rows, out.columns, stripe_columns(), most_columns, threads);
  // Sums are rounded to bf16 only once.
  const bool keeps_sums = out.element != Element::f32 && depth > depth_step;
  const LowRank low_rank = options.low_rank.empty() ? LowRank() : options.low_rank.front();
  const int64_t term_depth = options.low_rank.empty() ? 0 : padded(cells_for(low_rank.a.columns, paired));
  const int64_t term_floats = round_up(term_depth * (most_columns + widest_stripe), line_floats);
  const int64_t floats =
      term_floats + block_floats + band_floats + (keeps_sums ? MatmulShares::most_rows * most_columns : 0);
  float* const memory = scratch(threads * floats);
  for_each_part(threads, threads, [&](int thread, int64_t, int64_t) HWY_ATTR {
    float* const term_block = memory + thread * floats;
    float* const block = term_block + term_floats;
    float* const band = block + block_floats;
    while (const std::optional<MatmulShare> share = shares.take()) {
      const auto [row, rows, column, columns] = *share;
      const Matrix target = block_of(out, row, rows, column, columns);
      const Matrix sums = keeps_sums ? float_matrix(band + band_floats, rows, columns, most_columns) : target;
      Destination to{sums, options.accumulate ? target : Matrix{}, options.bias ? options.bias + column : nullptr,
                     options.scale};
      for (int64_t done = 0; done < depth; done += depth_step) {
        const int64_t more = std::min(depth_step, depth - done);
        if (done + more == depth) to.out = target;
        pack_block<paired>(operand_block(b, options.transpose_b, done, more, column, columns), options.transpose_b,
                           block, band);
        const int64_t next = done + more;
        Upcoming upcoming{.b = Lookahead(operand_block(b, options.transpose_b, next, std::min(depth_step, depth - next),
                                                       column, columns))};
        Term term{.block = term_block, .band = term_block + term_depth * most_columns};
        if (next == depth && term_depth > 0) {
          term.a = block_of(low_rank.a, row, rows, 0, low_rank.a.columns);
          pack_block<paired>(operand_block(low_rank.b.first, low_rank.transpose_b, 0, term.a.columns, column, columns),
                             low_rank.transpose_b, term.block, term.band);
        }
        const Matrix stretch = operand_block(a, options.transpose_a, row, rows, done, more);
        options.transpose_a ? multiply_block_transposed<paired>(stretch, block, band, to, upcoming)
                            : multiply_block<paired>(stretch, block, band, term, to, upcoming);
        to.earlier = sums;
        to.bias = nullptr;
      }
    }
  });
}

void multiply(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  if (a.element == Element::bf16) return multiply_in_blocks<target_takes_pairs>(a, b, out, options);
  multiply_in_blocks<false>(a, b, out, options);
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(multiply);

void packed_matmul(const Matrix& a, const Matrix& b, const Matrix& out, const MatmulOptions& options) {
  HWY_DYNAMIC_DISPATCH(multiply)(a, b, out, options);
}

}  // namespace drover::kernels::cpu
#endif
