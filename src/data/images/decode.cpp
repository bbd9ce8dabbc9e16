#include "data/images/decode.h"

#include <fmt/format.h>
#include <libexif/exif-data.h>

#include <memory>

#include "base/words.h"
#include "data/images/codecs.h"

namespace drover::data {
namespace {

// From 1, which is upright, to 8.
int orientation_in(std::string exif) {
  if (exif.empty()) return 1;
  if (!exif.starts_with(exif_header)) exif.insert(0, exif_header);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()), exif_data_unref);
  const ExifEntry* const entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < 2) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  const uint32_t value = entry->size == 4 ? exif_get_long(entry->data, order) : exif_get_short(entry->data, order);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

void write_rgb(const uint8_t* stored, StoredImage::Colours colours, uint8_t* rgb) {
  // The fourth value is the opacity, or the inverse of black.
  const auto times_fourth = [&](int value) { return (value * stored[3] + 127) / 255; };
  for (int channel = 0; channel < Bitmap::channels; ++channel) {
    const int value = stored[channel];
    rgb[channel] = static_cast<uint8_t>(colours == StoredImage::Colours::rgb    ? value
                                        : colours == StoredImage::Colours::rgba ? 255 - times_fourth(255 - value)
                                                                                : times_fourth(value));
  }
}

Bitmap upright_rgb(StoredImage stored) {
  const int orientation = orientation_in(stored.exif);
  const auto [width, height] = stored.size;
  if (orientation == 1 && stored.colours == StoredImage::Colours::rgb) {
    Bitmap same;
    same.size = stored.size;
    same.values = std::move(stored.values);
    return same;
  }
  // The stored image is first mirrored, and then transposed.
  const bool mirrors_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool mirrors_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool transposes = orientation >= 5;
  Bitmap upright(transposes ? ImageSize{height, width} : stored.size);
  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* const row = stored.row(mirrors_y ? height - 1 - y : y);
    for (int64_t x = 0; x < width; ++x) {
      write_rgb(row + stored.channels() * (mirrors_x ? width - 1 - x : x), stored.colours,
                transposes ? upright.at(y, x) : upright.at(x, y));
    }
  }
  return upright;
}

}  // namespace

void StoredImage::allocate(const ImageSize& stated, Colours kind, int64_t most_pixels) {
  if (stated.pixels() > most_pixels) {
    throw BadImage(fmt::format("has {} x {} pixels, which is more than {}", stated.width, stated.height,
                               format_count(most_pixels)),
                   "Shrink it, or raise `max_image_pixels`");
  }
  size = stated;
  colours = kind;
  values.resize(size.pixels() * channels());
}

BadImage damaged_image(std::string_view format, std::string_view detail) {
  return {fmt::format("is a damaged {} file ({})", format, detail), "Replace it, or remove the record"};
}

Bitmap decode_image(std::string_view bytes, int64_t most_pixels) {
  if (bytes.starts_with("\xFF\xD8\xFF")) return upright_rgb(read_jpeg(bytes, most_pixels));
  if (bytes.starts_with("\x89PNG")) return upright_rgb(read_png(bytes, most_pixels));
  if (bytes.starts_with("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WEBP")
    return upright_rgb(read_webp(bytes, most_pixels));
  if (bytes.empty()) throw BadImage("is empty", "Replace it, or remove the record");
  throw BadImage("is not a JPEG, PNG or WebP file", "Convert it to one of those");
}

}  // namespace drover::data
