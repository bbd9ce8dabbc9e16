#include "data/images/processor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "base/digest.h"
#include "data/images/decode.h"

namespace drover::data {
namespace {

// The sizes follow Python's arithmetic in doubles step by step, since one pixel more can be a row of tokens more.
struct RealSize {
  explicit RealSize(const ImageSize& size)
      : width(static_cast<double>(size.width)), height(static_cast<double>(size.height)) {}
  double width, height;
};

// `block` is the side in pixels of what becomes one token.
ImageLayout layout_by(const WithinPixels& bounds, const ImageSize& size, int64_t block) {
  constexpr double most_elongation = 200;
  const RealSize real(size);
  if (std::max(real.width, real.height) / std::min(real.width, real.height) > most_elongation) {
    throw BadImage(fmt::format("has {} x {} pixels, and the processor takes no side that is over 200 times the other",
                               size.width, size.height),
                   "Crop or pad it, or set `image_size`");
  }
  const auto unit = static_cast<double>(block);
  const auto in_blocks = [&](const auto& count) {
    return ImageSize{block * std::llround(count(real.width)), block * std::llround(count(real.height))};
  };
  ImageSize fitted = in_blocks([&](double side) { return std::nearbyint(side / unit); });
  if (fitted.pixels() > bounds.most) {
    const double shrinking = std::sqrt(real.width * real.height / static_cast<double>(bounds.most));
    fitted = in_blocks([&](double side) { return std::max(1.0, std::floor(side / shrinking / unit)); });
  } else if (fitted.pixels() < bounds.least) {
    const double growth = std::sqrt(static_cast<double>(bounds.least) / (real.width * real.height));
    fitted = in_blocks([&](double side) { return std::ceil(side * growth / unit); });
  }
  return {{fitted}, fitted};
}

ImageLayout layout_by(const WithinTokens& budget, const ImageSize& size, int64_t block) {
  const RealSize real(size);
  const double factor = std::sqrt(static_cast<double>(budget.most * block * block) / (real.width * real.height));
  const auto blocks_along = [&](double side) {
    return static_cast<int64_t>(factor * side / static_cast<double>(block));
  };
  ImageSize blocks{blocks_along(real.width), blocks_along(real.height)};
  if (blocks.height == 0) blocks = {std::min(size.width / size.height, budget.most), 1};
  if (blocks.width == 0) blocks = {1, std::min(size.height / size.width, budget.most)};
  const ImageSize fitted{blocks.width * block, blocks.height * block};
  return {{fitted}, fitted};
}

// The longer side becomes `longer`, and the other keeps the shape, rounded down and then up to a multiple.
ImageSize with_longer_side(const ImageSize& size, int64_t longer, int64_t multiple) {
  const RealSize real(size);
  const bool is_wide = size.width >= size.height;
  const double ratio = real.width / real.height;
  const auto other =
      static_cast<int64_t>(is_wide ? static_cast<double>(longer) / ratio : static_cast<double>(longer) * ratio);
  const int64_t shorter = std::max<int64_t>(1, divide_rounding_up(other, multiple) * multiple);
  return is_wide ? ImageSize{longer, shorter} : ImageSize{shorter, longer};
}

ImageLayout layout_by(const InTiles& tiling, ImageSize size, int64_t /*block*/) {
  constexpr int64_t longest_allowed = 4096;
  const int64_t side = tiling.tile_side;
  ImageLayout layout{.tile = {side, side}};
  if (tiling.longest_side) {
    size = with_longer_side(size, *tiling.longest_side, 2);
    if (std::max(size.width, size.height) > longest_allowed) size = with_longer_side(size, longest_allowed, 1);
    layout.sizes.push_back(size);
  }
  if (tiling.splits) {
    size = with_longer_side(size, divide_rounding_up(std::max(size.width, size.height), side) * side, side);
    const ImageSize tiles{divide_rounding_up(size.width, side), divide_rounding_up(size.height, side)};
    if (tiles.pixels() > 1) layout.split = tiles;
  }
  layout.sizes.push_back(layout.tiles() > 1 ? ImageSize{layout.split.width * side, layout.split.height * side}
                                            : layout.tile);
  return layout;
}

std::string tiled_text(const ImageSize& split, const std::string& tile) {
  constexpr std::string_view edge = "<fake_token_around_image>";
  std::string text;
  for (int64_t row = 1; row <= split.height; ++row) {
    for (int64_t column = 1; column <= split.width; ++column)
      text += fmt::format("{}<row_{}_col_{}>{}", edge, row, column, tile);
    text += row == split.height ? "\n\n" : "\n";
  }
  return fmt::format("{0}{1}<global-img>{2}{1}", text, edge, tile);
}

std::string settings_of(const WithinPixels& it) { return fmt::format("pixels {} {}", it.least, it.most); }
std::string settings_of(const WithinTokens& it) {
  return fmt::format("tokens {} {} {}", it.most, it.opening, it.closing);
}
std::string settings_of(const InTiles& it) {
  return fmt::format("tiles {} {} {}", it.longest_side.value_or(0), it.tile_side, it.splits);
}

}  // namespace

ImageLayout ImageProcessor::layout(ImageSize size) const {
  if (!first_size.empty()) size = {first_size.front(), first_size.back()};
  return std::visit([&](const auto& rule) { return layout_by(rule, size, patch_size * merge); }, sizing);
}

PatchGrid ImageProcessor::grid(const ImageLayout& layout) const {
  return {layout.tile.height / patch_size, layout.tile.width / patch_size, merge};
}

std::string ImageProcessor::text(const ImageLayout& layout) const {
  std::string tile;
  for (int64_t left = grid(layout).tokens(); left > 0; --left) tile += image_token;
  if (const auto* budget = std::get_if<WithinTokens>(&sizing)) return budget->opening + tile + budget->closing;
  return std::holds_alternative<InTiles>(sizing) ? tiled_text(layout.split, tile) : tile;
}

std::vector<uint8_t> ImageProcessor::patches(Bitmap image) const {
  const ImageLayout plan = layout(image.size);
  if (first_size.size() == 1) image = padded_to_square(std::move(image), first_size[0], first_resampling);
  if (first_size.size() == 2) image = resized(std::move(image), {first_size[0], first_size[1]}, first_resampling);
  for (const ImageSize& size : plan.sizes) image = resized(std::move(image), size, resampling);

  const PatchGrid tile = grid(plan);
  std::vector<uint8_t> all;
  all.reserve(plan.tiles() * tile.patches() * patch_bytes());
  const auto add_tile = [&](int64_t left, int64_t top) {
    for (int64_t patch = 0; patch < tile.patches(); ++patch) {
      for (int64_t y = 0; y < patch_size; ++y) {
        const uint8_t* const line =
            image.at(left + tile.column_of(patch) * patch_size, top + tile.row_of(patch) * patch_size + y);
        all.insert(all.end(), line, line + Bitmap::channels * patch_size);
      }
    }
  };
  for (int64_t index = 0; index < plan.split.pixels(); ++index)
    add_tile(index % plan.split.width * plan.tile.width, index / plan.split.width * plan.tile.height);
  image = resized(std::move(image), plan.tile, resampling);
  add_tile(0, 0);
  return all;
}

int64_t ImageProcessor::working_bytes(const ImageSize& size) const {
  constexpr int64_t while_decoding = 8, while_resizing = 3 * Bitmap::channels;
  return std::max(while_decoding * size.pixels(), while_resizing * layout(size).sizes.back().pixels());
}

std::string ImageProcessor::fingerprint() const {
  return Digest()
      .add_field(std::visit([](const auto& rule) { return settings_of(rule); }, sizing))
      .add_field(fmt::format("{} {} {} {} {} {} {} {}", patch_size, merge, static_cast<int>(resampling.filter), scale,
                             shift, image_token, first_size, static_cast<int>(first_resampling.filter)))
      .hex();
}

}  // namespace drover::data
