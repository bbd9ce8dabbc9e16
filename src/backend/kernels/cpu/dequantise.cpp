// Frozen weights from their codes.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/kernels/cpu/dequantise.cpp"
#include <hwy/foreach_target.h>

#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/simd_inl.h"

HWY_BEFORE_NAMESPACE();
namespace drover::kernels::cpu::HWY_NAMESPACE {
namespace {

// The two values of each byte, from the table at `offset`.
constexpr auto pairs_of(int offset, bool is_low_first) {
  std::array<std::array<float, 2>, 256> pairs{};
  for (size_t byte = 0; byte < pairs.size(); ++byte) {
    const float low = code_values[offset + byte % 16], high = code_values[offset + byte / 16];
    pairs[byte] = is_low_first ? std::array{low, high} : std::array{high, low};
  }
  return pairs;
}

constexpr auto nf4_pairs = pairs_of(code_offsets::nf4, false);

template <class Value>
Value read_at(const uint8_t* place) {
  Value value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

// `values` has room for one more than the row.
void read_nf4(const uint8_t* row, int64_t columns, float* values, const Row& out) {
  const Nf4Row layout(columns);
  for (int64_t pair = 0; 2 * pair < columns; ++pair)
    std::memcpy(values + 2 * pair, &nf4_pairs[row[layout.codes + pair]], 2 * sizeof(float));
  const int64_t phase = read_at<int32_t>(row);
  for (int64_t block = 0, first = 0; first < columns; ++block) {
    const int64_t end = std::min(columns, (block + 1) * nf4_block - phase % nf4_block);
    const auto group_scale = read_at<float>(row + Nf4Row::group_scales + 4 * ((phase + first) / nf4_group));
    const Floats scale =
        splat(nf4_scale_values[row[layout.block_codes + block]] * group_scale + read_at<float>(row + 4));
    for_each_vector(end - first, [&](int64_t at, int64_t count) DROVER_INLINE {
      out.set(first + at, count, hn::Mul(load(values + first + at, count), scale));
    });
    first = end;
  }
}

void read_published(const BlockRow& layout, const uint8_t* row, int64_t columns, float* values, const Row& out) {
  static constexpr auto of_e2m1 = pairs_of(code_offsets::e2m1, true), of_nf4 = pairs_of(code_offsets::nf4, true);
  const auto& pairs = layout.values == code_offsets::nf4 ? of_nf4 : of_e2m1;
  const uint8_t* const codes = row + layout.codes;
  if (layout.has_nibbles) {
    for (int64_t pair = 0; 2 * pair < columns; ++pair)
      std::memcpy(values + 2 * pair, &pairs[codes[pair]], 2 * sizeof(float));
  } else {
    for (int64_t column = 0; column < columns; ++column) values[column] = code_values[layout.values + codes[column]];
  }
  const int64_t phase = read_at<int32_t>(row);
  for (int64_t block = 0, first = 0; first < columns; ++block) {
    const int64_t end = std::min(columns, (block + 1) * layout.block - phase);
    const float own = layout.has_float_scales() ? read_at<float>(row + BlockRow::scales + 4 * block)
                                                : code_values[layout.scale_values + row[BlockRow::scales + block]];
    const Floats scale = splat(own * read_at<float>(row + 4));
    for_each_vector(end - first, [&](int64_t at, int64_t count) DROVER_INLINE {
      out.set(first + at, count, hn::Mul(load(values + first + at, count), scale));
    });
    first = end;
  }
}

void read_int8(const uint8_t* row, int64_t columns, const Row& out) {
  const hn::Rebind<int8_t, FloatTag> narrow;
  const Floats step = splat(read_at<float>(row));
  const auto* const codes = reinterpret_cast<const int8_t*>(row + 4);
  for_each_vector(columns, [&](int64_t at, int64_t count) DROVER_INLINE {
    const auto wide = hn::PromoteTo(hn::RebindToSigned<FloatTag>(), hn::LoadN(narrow, codes + at, count));
    out.set(at, count, hn::Mul(hn::ConvertTo(FloatTag(), wide), step));
  });
}

void read_rows(Quantisation kind, const uint8_t* rows, const Matrix& out) {
  const int64_t row_bytes = quantised_row_bytes(kind, out.columns);
  const int64_t part_floats = round_up(out.columns + 1, line_floats);
  const int parts = threads_for(out.rows, out.columns);
  float* const memory = scratch(parts * part_floats);
  for_each_part(parts, out.rows, [&](int part, int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      const uint8_t* const bytes = rows + row * row_bytes;
      float* const values = memory + part * part_floats;
      if (kind == Quantisation::nf4) read_nf4(bytes, out.columns, values, Row(out, row));
      if (kind == Quantisation::int8) read_int8(bytes, out.columns, Row(out, row));
      if (is_published(kind)) read_published(BlockRow(kind, out.columns), bytes, out.columns, values, Row(out, row));
    }
  });
}

}  // namespace
}  // namespace drover::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace drover::kernels::cpu {

HWY_EXPORT(read_rows);

void dequantise(Quantisation kind, const uint8_t* rows, const Matrix& out) {
  HWY_DYNAMIC_DISPATCH(read_rows)(kind, rows, out);
}

}  // namespace drover::kernels::cpu
#endif
