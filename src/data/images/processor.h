// What a model's processor does to an image: the sizes that it resizes it to, its tiles and patches, and its tokens.
#pragma once

#include <array>
#include <optional>
#include <variant>

#include "data/images/image.h"
#include "data/images/resize.h"

namespace drover::data {

// Qwen's: whole blocks of patches, with about the same shape and within these bounds.
struct WithinPixels {
  int64_t least = 0;
  int64_t most = 0;
};
// Gemma 4's: as large as this many tokens allow. They stand between two markers.
struct WithinTokens {
  int64_t most = 0;
  std::string opening, closing;
};
// Idefics3's: square tiles, followed by one that shows the whole image.
struct InTiles {
  std::optional<int64_t> longest_side;  // Unset: the image's own.
  int64_t tile_side = 0;
  bool splits = true;  // Otherwise there is only that last tile.
};

struct ImageLayout {
  std::vector<ImageSize> sizes;  // It is resized to each in turn.
  ImageSize tile;
  ImageSize split;  // How many tiles across and down come before that of the whole image.

  int64_t tiles() const { return split.pixels() + 1; }
};

struct ImageProcessor {
  std::variant<WithinPixels, WithinTokens, InTiles> sizing;
  int64_t patch_size = 0;
  int64_t merge = 1;  // As in PatchGrid.
  Resampling resampling;
  // For each channel, the tower gets scale x level + shift.
  std::array<float, Bitmap::channels> scale{}, shift{};
  std::string image_token;
  // The config's: `image_size` with its filter, and `max_image_pixels`.
  std::vector<int64_t> first_size;
  Resampling first_resampling;
  int64_t most_pixels = 0;

  // Throws BadImage for a shape that the processor rejects.
  ImageLayout layout(ImageSize size) const;
  PatchGrid grid(const ImageLayout& layout) const;
  // What takes the place of the image token that a chat template writes.
  std::string text(const ImageLayout& layout) const;
  bool has_grid_positions() const { return std::holds_alternative<WithinPixels>(sizing); }

  int64_t patch_bytes() const { return Bitmap::channels * patch_size * patch_size; }
  // [patches, y, x, RGB], tile after tile.
  std::vector<uint8_t> patches(Bitmap image) const;
  // The most that decoding an image and making its patches hold at once.
  int64_t working_bytes(const ImageSize& size) const;

  // Changes whenever any of the above could. The limit of pixels does not count.
  std::string fingerprint() const;
};

}  // namespace drover::data
