// Usage: checkpoint_loading_probe CONFIG IMAGE...
// Writes beside each image, as IMAGE.pixels, what the config's vision tower would get: float32 [patches, y, x, RGB].
#include <iostream>

#include "checkpoint/loading/model_source.h"
#include "config/load.h"
#include "data/images/decode.h"

int main(int count, char** words) try {
  using namespace drover;
  if (count < 3) return 2;
  const config::Config config = config::load_config(words[1], {}).config;
  const checkpoint::ModelSource source(config);
  const data::ImageProcessor& processor = source.codec()->images.required({});
  for (const std::string file : std::span(words + 2, count - 2)) {
    std::vector<float> pixels;
    for (const uint8_t level : processor.patches(data::decode_image(read_file(file), processor.most_pixels))) {
      const size_t channel = pixels.size() % data::Bitmap::channels;
      pixels.push_back(processor.scale[channel] * static_cast<float>(level) + processor.shift[channel]);
    }
    write_file(file + ".pixels",
               std::string(reinterpret_cast<const char*>(pixels.data()), pixels.size() * sizeof(float)));
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
