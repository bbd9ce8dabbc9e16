// Lays out blocks of matrices as operands of multiply_tiles.
// Highway includes this once for each SIMD target, so the guard flips with the target.
#if defined(DROVER_TILE_OPERANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DROVER_TILE_OPERANDS_INL_H
#undef DROVER_TILE_OPERANDS_INL_H
#else
#define DROVER_TILE_OPERANDS_INL_H
#endif

#include "backend/kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {

// An operand is made of 32-bit cells. A cell holds one fp32 step of the matmul's depth or, if `paired`, two bf16
// steps, which some processors multiply as fast as one. The x86 baseline, whose speed matters to nobody, emulates
// that, so that tests reach the paired layout on every machine.
constexpr bool target_takes_pairs = HWY_TARGET == HWY_AVX3_ZEN4 || HWY_TARGET == HWY_SSE2;

HWY_INLINE int64_t cells_for(int64_t steps, bool paired) { return paired ? divide_up(steps, 2) : steps; }

template <bool paired>
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  if constexpr (paired) {
    const hn::Repartition<hwy::bfloat16_t, FloatTag> tag;
    Floats rest = zeros();
    sum = hn::ReorderWidenMulAccumulate(FloatTag(), hn::BitCast(tag, a), hn::BitCast(tag, b), sum, rest);
    return hn::RearrangeToOddPlusEven(sum, rest);
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

// Twice a vector's lanes of bf16 steps, as they lie.
template <class Stored>
HWY_INLINE Floats load_pairs(const Stored* from) {
  return hn::BitCast(FloatTag(), hn::LoadU(hn::Repartition<Stored, FloatTag>(), from));
}

// The cells of two steps of the depth. An `odd` that does not exist counts as zeros.
HWY_INLINE Floats pair_up(const Row& even, const Row& odd, int64_t at, int64_t count) {
  const auto bits = [&](const Row& row) DROVER_INLINE {
    return hn::PromoteTo(WordTag(), hn::BitCast(hn::RebindToUnsigned<Bf16Tag>(), row.get_bf16(at, count)));
  };
  return hn::BitCast(FloatTag(), odd.exists() ? hn::Or(hn::ShiftLeft<16>(bits(odd)), bits(even)) : bits(even));
}

// Rows far apart defeat the processor's own prefetching.
HWY_INLINE void prefetch_later_row(const Matrix& block, int64_t row) {
  constexpr int64_t ahead = 16;
  if (row + ahead >= block.rows) return;
  const auto* const begin = static_cast<const char*>(block_of(block, row + ahead, 1, 0, 0).data);
  const auto* const end = static_cast<const char*>(block_of(block, row + ahead, 1, block.columns, 0).data);
  for (const char* line = begin; line < end; line += line_floats * sizeof(float)) __builtin_prefetch(line, 0, 2);
}

// For a matmul whose depth runs along each row of `block`. Rows are padded with zeros to whole vectors.
inline void pack_along_rows(const Matrix block, bool paired, float* cells, int64_t stride) {
  for (int64_t row = 0; row < block.rows; ++row, cells += stride) {
    prefetch_later_row(block, row);
    const Row input(block, row);
    for_each_vector(block.columns, [&](int64_t at, int64_t count) DROVER_INLINE {
      if (target_takes_pairs && paired)
        return hn::StoreU(input.get_bf16(at, count), Bf16Tag(), reinterpret_cast<hwy::bfloat16_t*>(cells) + at);
      store(input.get(at, count), cells + at);
    });
  }
}

// For a matmul whose depth runs from row to row of `block`. An odd last row is paired with zeros.
inline void pack_across_rows(const Matrix block, bool paired, float* cells, int64_t stride) {
  if (!target_takes_pairs || !paired) return pack_along_rows(block, false, cells, stride);
  for (int64_t row = 0; row < block.rows; row += 2, cells += stride) {
    prefetch_later_row(block, row);
    prefetch_later_row(block, row + 1);
    const Row even(block, row);
    const Row odd(row + 1 < block.rows ? block : Matrix{}, row + 1);
    for_each_vector(block.columns,
                    [&](int64_t at, int64_t count) DROVER_INLINE { store(pair_up(even, odd, at, count), cells + at); });
  }
}

// Works in squares of four, so both sides must have room for that. Highway has no such operation.
inline void transpose(const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
                      int64_t to_stride) {
  using Four = float __attribute__((vector_size(16)));
  const auto get = [&](int64_t row, int64_t column) DROVER_INLINE {
    Four cells;
    std::memcpy(&cells, from + row * from_stride + column, sizeof(cells));
    return cells;
  };
  const auto put_two = [&](Four upper, Four lower, float* at) DROVER_INLINE {
    const Four first = __builtin_shufflevector(upper, lower, 0, 1, 4, 5);
    const Four second = __builtin_shufflevector(upper, lower, 2, 3, 6, 7);
    std::memcpy(at, &first, sizeof(first));
    std::memcpy(at + to_stride, &second, sizeof(second));
  };
  for (int64_t row = 0; row < rows; row += 4) {
    for (int64_t column = 0; column < columns; column += 4) {
      const Four a = get(row, column), b = get(row + 1, column), c = get(row + 2, column), d = get(row + 3, column);
      float* const at = to + column * to_stride + row;
      put_two(__builtin_shufflevector(a, b, 0, 4, 1, 5), __builtin_shufflevector(c, d, 0, 4, 1, 5), at);
      put_two(__builtin_shufflevector(a, b, 2, 6, 3, 7), __builtin_shufflevector(c, d, 2, 6, 3, 7), at + 2 * to_stride);
    }
  }
}

}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
