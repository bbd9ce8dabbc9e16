// Antialiased resizing, to the bit as Pillow or torchvision does it. A general library would be off by some levels.
#pragma once

#include "config/model_config.h"
#include "data/images/bitmap.h"

namespace drover::data {

struct Resampling {
  config::ResizeFilter filter = config::ResizeFilter::bicubic;
  bool has_short_weights = false;  // torchvision's have 16 bits, and Pillow's 32.
};

Bitmap resized(Bitmap image, const ImageSize& size, const Resampling& resampling);
// As large as it fits, in the middle of a black square: Pillow's ImageOps.pad.
Bitmap padded_to_square(Bitmap image, int64_t side, const Resampling& resampling);

}  // namespace drover::data
