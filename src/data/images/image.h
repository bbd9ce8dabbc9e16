// An image of a sample: where its bytes are, and which tokens stand for it.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/error.h"
#include "base/range.h"
#include "data/images/bitmap.h"

namespace drover::data {

// The patches of one tile, within which a vision tower attends. A square block of them becomes one token. They are
// numbered block by block, and both the blocks and a block's patches row by row.
struct PatchGrid {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t merge = 1;  // The side of a block.

  int64_t patches() const { return rows * columns; }
  int64_t tokens() const { return patches() / (merge * merge); }
  int64_t row_of(int64_t patch) const { return patch / (merge * columns) * merge + patch / merge % merge; }
  int64_t column_of(int64_t patch) const { return patch % (merge * columns) / (merge * merge) * merge + patch % merge; }
  PatchGrid of_tokens() const { return {rows / merge, columns / merge}; }
};

struct Image {
  std::string key;   // A digest of its bytes.
  std::string path;  // Absolute. Empty if the record holds the bytes, which are then these.
  std::string_view bytes;
  std::shared_ptr<const std::string> owned_bytes;  // Null if they are the sample's.
  int64_t file_bytes = 0;
  ImageSize size;
  Place place;  // Of its record.

  Range tokens;                      // With the markers around its tiles.
  std::vector<int64_t> tile_starts;  // Among those.
  PatchGrid grid;                    // Of each tile.
  // M-RoPE: its tokens share one position, and each also has its row and column.
  bool has_grid_positions = false;

  int64_t patches() const { return std::ssize(tile_starts) * grid.patches(); }
  Range tile_tokens(int64_t tile) const { return {tokens.first + tile_starts[tile], grid.tokens()}; }
  // The positions by which the text after it is behind its index.
  int64_t positions_saved() const {
    return has_grid_positions ? grid.tokens() - std::max(grid.rows, grid.columns) / grid.merge : 0;
  }
};

// Those that lie wholly in `tokens`, counted from there, plus `offset`.
std::vector<Image> images_within(std::span<const Image> images, const Range& tokens, int64_t offset = 0);
// Their content and places. It is empty without images, and does not depend on where their files are.
std::string describe_content(std::span<const Image> images);

// Of each token of a document that has these images.
std::vector<int32_t> positions_among(std::span<const Image> images, int64_t tokens);
// [tokens, 3]: what M-RoPE adds to that position on its axes, which are time, row and column.
std::vector<int64_t> grid_offsets(std::span<const Image> images, int64_t tokens);

// As a sample stores them, with the bytes of those that have no file. The result of the second points into `packed`.
std::string pack_images(std::span<const Image> images);
std::vector<Image> unpack_images(std::string_view packed, const Place& place);

}  // namespace drover::data
