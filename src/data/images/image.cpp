#include "data/images/image.h"

#include <fmt/format.h>

#include <map>

#include "base/json.h"

namespace drover::data {

std::vector<Image> images_within(std::span<const Image> images, const Range& tokens, int64_t offset) {
  std::vector<Image> within;
  for (const Image& image : images) {
    if (image.tokens.first >= tokens.first && image.tokens.end() <= tokens.end())
      within.emplace_back(image).tokens.first += offset - tokens.first;
  }
  return within;
}

std::string describe_content(std::span<const Image> images) {
  std::string text;
  for (const Image& image : images) text += fmt::format("{} {} {};", image.key, image.tokens.first, image.grid.rows);
  return text;
}

std::vector<int32_t> positions_among(std::span<const Image> images, int64_t tokens) {
  std::vector<int32_t> positions;
  positions.reserve(tokens);
  int32_t next = 0;
  const auto count_until = [&](int64_t end) {
    while (std::ssize(positions) < end) positions.push_back(next++);
  };
  for (const Image& image : images) {
    if (!image.has_grid_positions) continue;
    count_until(image.tokens.first);
    positions.resize(image.tokens.end(), next);
    next += static_cast<int32_t>(image.tokens.count - image.positions_saved());
  }
  count_until(tokens);
  return positions;
}

std::vector<int64_t> grid_offsets(std::span<const Image> images, int64_t tokens) {
  std::vector<int64_t> offsets(3 * tokens);
  for (const Image& image : images) {
    const PatchGrid grid = image.grid.of_tokens();
    for (int64_t token = 0; image.has_grid_positions && token < grid.patches(); ++token) {
      offsets[3 * (image.tokens.first + token) + 1] = grid.row_of(token);
      offsets[3 * (image.tokens.first + token) + 2] = grid.column_of(token);
    }
  }
  return offsets;
}

// A list in CBOR, since a path need not be UTF-8, and then the bytes. Those of equal images are there once.
std::string pack_images(std::span<const Image> images) {
  if (images.empty()) return "";
  Json list = Json::array();
  std::string bytes;
  std::map<std::string, size_t> offsets;
  for (const Image& image : images) {
    if (image.path.empty() && offsets.emplace(image.key, bytes.size()).second) bytes += image.bytes;
    list.push_back({image.key, Json::binary({image.path.begin(), image.path.end()}),
                    image.path.empty() ? offsets.at(image.key) : 0, image.file_bytes, image.size.width,
                    image.size.height, image.tokens.first, image.tokens.count, image.tile_starts, image.grid.rows,
                    image.grid.columns, image.grid.merge, image.has_grid_positions});
  }
  std::string packed;
  Json::to_cbor(Json::array({bytes.size(), list}), packed);
  return packed + bytes;
}

std::vector<Image> unpack_images(std::string_view packed, const Place& place) {
  if (packed.empty()) return {};
  const Json header = Json::from_cbor(packed, /*strict=*/false);
  const std::string_view bytes = packed.substr(packed.size() - header[0].get<size_t>());
  std::vector<Image> images;
  for (const Json& entry : header[1]) {
    const Json::binary_t& path = entry[1].get_binary();
    images.push_back({.key = entry[0],
                      .path = {path.begin(), path.end()},
                      .bytes = path.empty() ? bytes.substr(entry[2], entry[3]) : "",
                      .file_bytes = entry[3],
                      .size = {entry[4], entry[5]},
                      .place = place,
                      .tokens = {entry[6], entry[7]},
                      .tile_starts = entry[8],
                      .grid = {entry[9], entry[10], entry[11]},
                      .has_grid_positions = entry[12]});
  }
  return images;
}

}  // namespace drover::data
