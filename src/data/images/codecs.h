// The reader of each image format, for decode.cpp.
#pragma once

#include "data/images/decode.h"

namespace drover::data {

// An image as its file holds it.
struct StoredImage {
  enum class Colours { rgb, rgba, inverted_cmyk };

  ImageSize size;
  Colours colours = Colours::rgb;
  std::vector<uint8_t> values;  // [height, width, 3 or 4]
  std::string exif;             // Empty without any.

  // Throws BadImage if that is more than `most_pixels`.
  void allocate(const ImageSize& stated, Colours kind, int64_t most_pixels);
  int64_t channels() const { return colours == Colours::rgb ? 3 : 4; }
  uint8_t* row(int64_t y) { return values.data() + y * size.width * channels(); }
};

BadImage damaged_image(std::string_view format, std::string_view detail);

StoredImage read_jpeg(std::string_view bytes, int64_t most_pixels);
StoredImage read_png(std::string_view bytes, int64_t most_pixels);
StoredImage read_webp(std::string_view bytes, int64_t most_pixels);

constexpr std::string_view exif_header("Exif\0\0", 6);

}  // namespace drover::data
