// Decoded images.
#pragma once

#include <cstdint>
#include <vector>

namespace drover::data {

struct ImageSize {
  int64_t width = 0;
  int64_t height = 0;

  int64_t pixels() const { return width * height; }
  bool operator==(const ImageSize&) const = default;
};

struct Bitmap {
  static constexpr int64_t channels = 3;

  ImageSize size;
  std::vector<uint8_t> values;  // [height, width, RGB]

  explicit Bitmap(const ImageSize& given = {}) : size(given), values(channels * given.pixels()) {}  // Black.
  uint8_t* at(int64_t x, int64_t y) { return values.data() + channels * (y * size.width + x); }
  const uint8_t* at(int64_t x, int64_t y) const { return values.data() + channels * (y * size.width + x); }
};

}  // namespace drover::data
