// Which elements dropout keeps. Every kernel of every operation uses this arithmetic, so all give the same masks.
#pragma once

#include <cstdint>

namespace drover::kernels {

// The multipliers are below 2^31, so that the reference kernel can do the same in int64 tensors without overflow.
constexpr uint32_t dropout_multiplier_1 = 0x21F0AAAD;
constexpr uint32_t dropout_multiplier_2 = 0x735A2D97;
constexpr uint32_t dropout_column_step = 0x61C88647;

constexpr uint32_t dropout_mix(uint32_t value) {
  value = (value ^ (value >> 16)) * dropout_multiplier_1;
  value = (value ^ (value >> 15)) * dropout_multiplier_2;
  return value ^ (value >> 15);
}

struct Dropout {
  float probability = 0;                // 0 is off, and then token_keys is not read.
  uint32_t site = 0;                    // Tells the places in the model apart.
  const int32_t* token_keys = nullptr;  // [tokens], each from the seed, step, sample and index in the sample.
  // Where a rank's part starts among all heads, in attention, and among all features, outside it.
  uint32_t first_head = 0;
  uint32_t first_column = 0;
};

constexpr uint32_t dropout_threshold(float probability) { return static_cast<uint32_t>(probability * 0x1p24F); }

// `head` is 0 outside attention.
constexpr uint32_t dropout_row_key(int32_t token_key, uint32_t site, uint32_t head) {
  return dropout_mix(dropout_mix(static_cast<uint32_t>(token_key) ^ site) + head);
}

// `column` is the feature, or in attention the key's index in its document. Kept elements grow by 1 / (1 - p).
constexpr bool dropout_keeps(uint32_t row_key, uint32_t column, uint32_t threshold) {
  return (dropout_mix(row_key + column * dropout_column_step) >> 8) >= threshold;
}

}  // namespace drover::kernels
