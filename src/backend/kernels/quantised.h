// How frozen weights and 8-bit moments are stored.
//
// A quantised matrix is rows of bytes, each of which holds all that is needed to read it. So it is cut into shards and
// chunks like any other, while its values are those of the whole tensor's blocks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

namespace drover::kernels {

// Drover makes the first two itself. The others are published formats, which keep the codes that their files have.
enum class Quantisation { none, nf4, int8, mxfp4, nvfp4, fp8, bnb_nf4 };

constexpr bool is_published(Quantisation kind) { return kind > Quantisation::int8; }

// As in bitsandbytes: the flattened tensor is cut into blocks, each scaled by its largest magnitude. Those scales, less
// their mean, are in turn cut into groups and given 8-bit codes.
constexpr int64_t nf4_block = 64;
constexpr int64_t nf4_group = 256 * nf4_block;

constexpr std::array<float, 16> nf4_values = {
    -1.0F,         -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F, -0.0910500363F, 0.0F,
    0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,  0.440709829F,  0.562617004F, 0.722956836F,   1.0F};

// The values of the scales' codes, in rising order: Dettmers' dynamic type. Each of seven decades has twice as many as
// the one below it, in the middles of its equal parts.
constexpr std::array<float, 256> nf4_scale_values = [] {
  std::array<float, 256> values{};
  double decade = 1e-6;
  for (int parts = 1; parts <= 64; parts *= 2, decade *= 10) {
    for (int part = 0; part < parts; ++part) {
      values[127 + parts + part] = static_cast<float>(decade * (0.1 + 0.9 * (part + 0.5) / parts));
      values[127 - parts - part] = -values[127 + parts + part];
    }
  }
  values[255] = 1;
  return values;
}();

// Where each part of a row starts, in bytes. It begins with an int32, its first element's place in a group, and the
// scales' fp32 mean.
struct Nf4Row {
  explicit constexpr Nf4Row(int64_t columns)
      : groups((columns + nf4_group - 2) / nf4_group + 1),
        blocks((columns + nf4_block - 2) / nf4_block + 1),
        block_codes(group_scales + 4 * groups),
        codes((block_codes + blocks + 15) / 16 * 16),
        bytes(codes + (columns + 31) / 32 * 16) {}

  int64_t groups;  // The most that it can touch.
  int64_t blocks;
  static constexpr int64_t group_scales = 8;  // fp32
  int64_t block_codes;
  int64_t codes;  // Two to a byte, the first in the high half. Aligned for 16-byte loads.
  int64_t bytes;
};

// What all codes stand for, in one table that a device can hold. Each type starts at its offset.
namespace code_offsets {
constexpr int nf4 = 0, nf4_scale = 16, e2m1 = 272, e4m3 = 288, e8m0 = 544, end = 800;
}  // namespace code_offsets

constexpr std::array<float, code_offsets::end> code_values = [] {
  std::array<float, code_offsets::end> values{};
  const auto power_of_two = [](int exponent) {
    double power = 1;
    for (int step = 0; step < (exponent < 0 ? -exponent : exponent); ++step) power *= exponent < 0 ? 0.5 : 2;
    return power;
  };
  const auto add_minifloats = [&](int offset, int codes, int steps, int bias) {
    for (int code = 0; code < codes / 2; ++code) {
      const int exponent = code / steps, fraction = code % steps + (exponent > 0 ? steps : 0);
      values[offset + code] = static_cast<float>(fraction * power_of_two(std::max(exponent, 1) - bias) / steps);
      values[offset + codes / 2 + code] = -values[offset + code];
    }
  };
  std::ranges::copy(nf4_values, values.begin() + code_offsets::nf4);
  std::ranges::copy(nf4_scale_values, values.begin() + code_offsets::nf4_scale);
  add_minifloats(code_offsets::e2m1, 16, 2, 1);
  add_minifloats(code_offsets::e4m3, 256, 8, 7);
  for (int code = 0; code < 255; ++code)
    values[code_offsets::e8m0 + code] = static_cast<float>(power_of_two(code - 127));
  for (const int code : {code_offsets::e4m3 + 127, code_offsets::e4m3 + 255, code_offsets::e8m0 + 255})
    values[code] = std::numeric_limits<float>::quiet_NaN();
  return values;
}();

// A row of a published format. It begins with an int32, its first element's place in a block, and an fp32 factor. An
// element is its code's value x (its block's scale x that factor).
struct BlockRow {
  constexpr BlockRow(Quantisation kind, int64_t columns)
      : block(kind == Quantisation::nvfp4     ? 16
              : kind == Quantisation::mxfp4   ? 32
              : kind == Quantisation::bnb_nf4 ? 64
                                              : 128),
        has_nibbles(kind != Quantisation::fp8),
        values(kind == Quantisation::fp8       ? code_offsets::e4m3
               : kind == Quantisation::bnb_nf4 ? code_offsets::nf4
                                               : code_offsets::e2m1),
        scale_values(kind == Quantisation::mxfp4   ? code_offsets::e8m0
                     : kind == Quantisation::nvfp4 ? code_offsets::e4m3
                                                   : 0),
        blocks((columns + block - 2) / block + 1),
        codes(scales + (blocks * (has_float_scales() ? 4 : 1) + 3) / 4 * 4),
        bytes(codes + ((has_nibbles ? (columns + 1) / 2 : columns) + 3) / 4 * 4) {}

  constexpr bool has_float_scales() const { return scale_values == 0; }

  int64_t block;
  bool has_nibbles;          // Two codes to a byte, the first in the low half.
  int values, scale_values;  // Offsets in `code_values`.
  int64_t blocks;            // The most that it can touch.
  static constexpr int64_t scales = 8;
  int64_t codes, bytes;
};

// An 8-bit row is an fp32 step, and then an int8 multiple of it for each element.
constexpr int64_t quantised_row_bytes(Quantisation kind, int64_t columns) {
  if (is_published(kind)) return BlockRow(kind, columns).bytes;
  return kind == Quantisation::nf4 ? Nf4Row(columns).bytes : 4 + (columns + 3) / 4 * 4;
}

// 8-bit moments have an fp32 scale, their largest magnitude, for each block of this many of a row. With x as the share
// of that, a first moment's code is 127 + 127 sign(x) |x|^(1/2) and a second's 255 x^(1/4), rounded; but a second
// moment above 0 keeps a code above 0, since it divides the first.
constexpr int64_t moment_block = 32;

}  // namespace drover::kernels
