// The kernels that convert between the compute type and narrower formats: NF4, int8, fp8 and the published ones.
#pragma once

#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>

#include "backend/kernels/gpu/team.h"
#include "backend/kernels/quantised.h"

namespace drover::kernels::gpu {

// A task is a row.
struct Dequantise {
  Quantisation kind = Quantisation::nf4;
  const uint8_t* rows = nullptr;  // Aligned for words.
  Matrix out;
  const float* values = nullptr;  // `code_values`, on the device.

  static constexpr const char* name = "Dequantise";
  static constexpr int team_size = 128, run = 32;  // So many NF4 codes are one load.
  template <class C>
  using Usual = Types<C>;
  std::array<Matrix, 1> matrices() const { return {out}; }
  bool fits_packs() const { return out.columns % pack_size == 0 && (kind != Quantisation::nf4 || is_aligned(rows)); }
  int64_t tasks() const { return out.rows; }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row, const View& to) const {
    constexpr int step = View::step;
    const uint8_t* const bytes = rows + row * quantised_row_bytes(kind, out.columns);
    const auto* const floats = reinterpret_cast<const float*>(bytes);
    if (kind == Quantisation::int8) {
      return share_out<step>(team, out.columns, [&](int column) {
        to.set(row, column,
               pack_of<step>([&](int lane) { return floats[0] * static_cast<int8_t>(bytes[4 + column + lane]); }));
      });
    }
    if (is_published(kind)) return read_published(team, bytes, row, to);
    const Nf4Row layout(out.columns);
    const int phase = *reinterpret_cast<const int32_t*>(bytes);
    const auto scale_at = [&](int column) {
      const uint8_t code = bytes[layout.block_codes + (phase % nf4_block + column) / nf4_block];
      return values[code_offsets::nf4_scale + code] * floats[Nf4Row::group_scales / 4 + (phase + column) / nf4_group] +
             floats[1];
    };
    share_out<run>(team, out.columns, [&](int first) {
      const int count = run_length(out.columns, first, run);
      const int in_first_block = static_cast<int>(nf4_block - (phase + first) % nf4_block);
      const float early = scale_at(first), late = scale_at(first + count - 1);
      const uint8_t* const pairs = bytes + layout.codes + first / 2;
      const Words loaded = step > 1 ? load_words(pairs) : Words{};
      for_each_lane<run / step>([&](int pack) {
        if (pack * step >= count) return;
        to.set(row, first + pack * step, pack_of<step>([&](int lane) {
                 const int index = pack * step + lane;
                 const uint8_t pair = step > 1 ? loaded.byte(index / 2) : pairs[index / 2];
                 return values[index % 2 == 0 ? pair / 16 : pair % 16] * (index < in_first_block ? early : late);
               }));
      });
    });
  }

  template <class Team, class View>
  DROVER_ANYWHERE void read_published(const Team& team, const uint8_t* bytes, int64_t row, const View& to) const {
    constexpr int step = View::step;
    const BlockRow layout(kind, out.columns);
    const auto* const floats = reinterpret_cast<const float*>(bytes);
    const int phase = *reinterpret_cast<const int32_t*>(bytes), block = static_cast<int>(layout.block);
    const auto scale_of = [&](int index) {
      return floats[1] * (layout.has_float_scales() ? floats[BlockRow::scales / 4 + index]
                                                    : values[layout.scale_values + bytes[BlockRow::scales + index]]);
    };
    share_out<step>(team, out.columns, [&](int first) {
      const int in_first_block = block - (phase + first) % block;
      const float early = scale_of((phase + first) / block), late = scale_of((phase + first + step - 1) / block);
      to.set(row, first, pack_of<step>([&](int lane) {
               const int column = first + lane;
               const int code = layout.has_nibbles ? bytes[layout.codes + column / 2] >> (column % 2 * 4) & 15
                                                   : bytes[layout.codes + column];
               return values[layout.values + code] * (lane < in_first_block ? early : late);
             }));
    });
  }
};

// Raises `largest`. A NaN counts as infinite. A task is a row.
struct LargestMagnitude {
  Matrix x;
  float* largest = nullptr;

  static constexpr const char* name = "LargestMagnitude";
  static constexpr int team_size = 128;
  template <class C>
  using Usual = Types<C>;
  std::array<Matrix, 1> matrices() const { return {x}; }
  bool fits_packs() const { return x.columns % pack_size == 0; }
  int64_t tasks() const { return x.rows; }

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t row, const View& from) const {
    float own = 0;
    share_out<View::step>(team, x.columns, [&](int column) {
      for (const float value : from.get(row, column)) own = fmaxf(own, std::isnan(value) ? INFINITY : fabsf(value));
    });
    own = team.max(own);
    if (team.rank() == 0) team.raise(largest, own);
  }
};

// Writes x / scale, or its transpose, padded with zeros to multiples of 16. A task is a square tile.
struct CastToFp8 {
  Matrix x;
  const float* largest = nullptr;
  bool is_e5m2 = false;
  bool transposes = false;
  uint8_t* out = nullptr;
  float* scale = nullptr;

  static constexpr const char* name = "CastToFp8";
  static constexpr int team_size = 256, side = 64;
  template <class C>
  using Usual = Types<C>;
  std::array<Matrix, 1> matrices() const { return {x}; }
  bool fits_packs() const { return x.columns % pack_size == 0; }
  int64_t tasks() const { return runs_in(x.rows, side) * runs_in(x.columns, side); }

  struct Shared {
    uint8_t tile[side][side + 4];  // As in `out`. The padding spreads a column over the memory banks.
  };

  template <class Team, class View>
  DROVER_ANYWHERE void operator()(const Team& team, int64_t task, const View& from) const {
    constexpr int step = View::step;
    const float most = is_e5m2 ? 57344 : 448, divisor = fmaxf(*largest, 1e-12F) / most;
    if (task == 0 && team.rank() == 0) *scale = divisor;
    const int64_t across = runs_in(x.columns, side), top = task / across * side, left = task % across * side;
    Shared& shared = team.template shared<Shared>();
    share_out<step>(team, int64_t{side} * side, [&](int index) {
      const int row = index / side, column = index % side;
      const bool is_inside = top + row < x.rows && left + column < x.columns;
      const Pack<step> values = is_inside ? from.get(top + row, left + column) : Pack<step>{};
      for_each_lane<step>([&](int lane) {
        const float value = fminf(fmaxf(values[lane] / divisor, -most), most);
        (transposes ? shared.tile[column + lane][row] : shared.tile[row][column + lane]) =
            is_e5m2 ? c10::Float8_e5m2(value).x : c10::Float8_e4m3fn(value).x;
      });
    });
    team.sync();
    const int64_t rows = 16 * runs_in(transposes ? x.columns : x.rows, 16);
    const int64_t columns = 16 * runs_in(transposes ? x.rows : x.columns, 16);
    share_out<16>(team, int64_t{side} * side, [&](int index) {
      const int64_t row = (transposes ? left : top) + index / side, column = (transposes ? top : left) + index % side;
      if (row >= rows || column >= columns) return;
      Words words{};
      for_each_lane<16>([&](int byte) {
        words.words[byte / 4] |= static_cast<uint32_t>(shared.tile[index / side][index % side + byte]) << byte % 4 * 8;
      });
      store_words(out + row * columns + column, words);
    });
  }
};

}  // namespace drover::kernels::gpu
