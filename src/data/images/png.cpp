#include <png.h>

#include <algorithm>

#include "data/images/codecs.h"

namespace drover::data {
namespace {

// libpng reports a failure by a long jump, so whatever has a destructor lives outside the function that it lands in.
// Its simplified interface would apply the file's gamma, which Pillow does not.
class PngReader {
 public:
  explicit PngReader(std::string_view bytes)
      : unread_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  void read(int64_t most_pixels, StoredImage& image) {
    if (setjmp(png_jmpbuf(png_)) != 0) {
      if (has_pixels_) return;  // Pillow too takes a file that only lacks its last chunks.
      throw damaged_image("PNG", message_);
    }
    png_set_read_fn(png_, this, give_bytes);
    png_read_info(png_, info_);
    take_exif(image);
    const int type = png_get_color_type(png_, info_);
    const bool is_deep_grey = type == PNG_COLOR_TYPE_GRAY && png_get_bit_depth(png_, info_) == 16;
    const bool has_alpha = (type & PNG_COLOR_MASK_ALPHA) != 0 || png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    image.allocate({png_get_image_width(png_, info_), png_get_image_height(png_, info_)},
                   has_alpha && !is_deep_grey ? StoredImage::Colours::rgba : StoredImage::Colours::rgb, most_pixels);
    if (!is_deep_grey) {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
    }
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int64_t row = 0; row < passes * image.size.height; ++row)
      png_read_row(png_, image.row(row % image.size.height), nullptr);
    if (is_deep_grey) clip_to_bytes(image);
    has_pixels_ = true;
    png_read_end(png_, info_);
    take_exif(image);
  }

 private:
  static void fail(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  static void give_bytes(png_structp png, png_bytep out, size_t count) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, "it is cut short");
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(out), count));
  }

  // Pillow clips 16-bit grey at 255, though it scales 16-bit colour. Each row starts with its big-endian values.
  static void clip_to_bytes(StoredImage& image) {
    for (int64_t y = 0; y < image.size.height; ++y) {
      uint8_t* const row = image.row(y);
      for (int64_t x = image.size.width - 1; x >= 0; --x)
        std::fill_n(row + 3 * x, 3, static_cast<uint8_t>(row[2 * x] > 0 ? 255 : row[2 * x + 1]));
    }
  }

  void take_exif(StoredImage& image) const {
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) image.exif.assign(reinterpret_cast<const char*>(exif), size);
  }

  std::string_view unread_;
  std::string message_;
  bool has_pixels_ = false;
  png_structp png_;
  png_infop info_;
};

}  // namespace

StoredImage read_png(std::string_view bytes, int64_t most_pixels) {
  StoredImage image;
  PngReader(bytes).read(most_pixels, image);
  return image;
}

}  // namespace drover::data
