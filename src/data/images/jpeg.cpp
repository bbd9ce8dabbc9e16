#include <array>
#include <csetjmp>
#include <cstdio>
// libjpeg's headers need those above, and this order.
#include <jpeglib.h>
// Its messages' codes.
#include <jerror.h>

#include "data/images/codecs.h"

namespace drover::data {
namespace {

// libjpeg reports a failure by a long jump, so whatever has a destructor lives outside the function that it lands in.
class JpegReader {
 public:
  JpegReader() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = &landing_;
    errors_.error_exit = fail;
    // As in Pillow, only missing data is a failure. libjpeg would fill the rest with grey.
    errors_.emit_message = [](j_common_ptr info, int /*level*/) {
      if (info->err->msg_code == JWRN_JPEG_EOF) fail(info);
    };
    jpeg_create_decompress(&info_);
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  void read(std::string_view bytes, int64_t most_pixels, StoredImage& image) {
    if (setjmp(landing_) != 0) throw damaged_image("JPEG", message());
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&info_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&info_, TRUE);
    for (jpeg_saved_marker_ptr marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view content(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (image.exif.empty() && content.starts_with(exif_header)) image.exif = content;
    }
    const bool is_cmyk = info_.num_components == 4;
    info_.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    image.allocate({info_.image_width, info_.image_height},
                   is_cmyk ? StoredImage::Colours::inverted_cmyk : StoredImage::Colours::rgb, most_pixels);
    jpeg_start_decompress(&info_);
    while (info_.output_scanline < info_.output_height) {
      JSAMPROW row = image.row(info_.output_scanline);
      jpeg_read_scanlines(&info_, &row, 1);
    }
  }

 private:
  static void fail(j_common_ptr info) { std::longjmp(*static_cast<std::jmp_buf*>(info->client_data), 1); }

  std::string message() {
    std::array<char, JMSG_LENGTH_MAX> text{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), text.data());
    return text.data();
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf landing_{};
};

}  // namespace

StoredImage read_jpeg(std::string_view bytes, int64_t most_pixels) {
  StoredImage image;
  JpegReader().read(bytes, most_pixels, image);
  return image;
}

}  // namespace drover::data
