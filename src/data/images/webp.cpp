#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "data/images/codecs.h"

namespace drover::data {

// The decoder of animations also takes stills. Of an animation, this gives the first frame.
StoredImage read_webp(std::string_view bytes, int64_t most_pixels) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  int width = 0, height = 0;
  if (WebPGetInfo(data.bytes, data.size, &width, &height) == 0) throw damaged_image("WebP", "its header is not valid");
  StoredImage image;
  image.allocate({width, height}, StoredImage::Colours::rgba, most_pixels);

  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                             WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  uint8_t* frame = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      ImageSize{canvas.canvas_width, canvas.canvas_height} != image.size ||
      WebPAnimDecoderGetNext(decoder.get(), &frame, &time) == 0)
    throw damaged_image("WebP", "it is cut short, or its data is not valid");
  std::copy_n(frame, image.values.size(), image.values.begin());

  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0)
    image.exif.assign(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
  WebPDemuxReleaseChunkIterator(&exif);
  return image;
}

}  // namespace drover::data
