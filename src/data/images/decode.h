// JPEG, PNG and WebP, as a processor of transformers gets them from Pillow: turned by their EXIF orientation, in RGB,
// and on white where they are transparent.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "data/images/bitmap.h"

namespace drover::data {

// Its text goes on from the image's name, as in "is cut short".
class BadImage : public std::runtime_error {
 public:
  BadImage(const std::string& problem, std::string given) : std::runtime_error(problem), remedy(std::move(given)) {}
  std::string remedy;
};

// Throws BadImage. The header alone decides whether there are more than `most_pixels`.
Bitmap decode_image(std::string_view bytes, int64_t most_pixels);

}  // namespace drover::data
