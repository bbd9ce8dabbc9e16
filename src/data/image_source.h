// How a record names an image, and the reading of it.
#pragma once

#include "data/files/record.h"
#include "data/images/processor.h"

namespace drover::data {

// A path as a record wrote it, and what it led to. The cache is valid while that stays so.
struct ImageFile {
  std::string written;
  std::string data_file;
  std::string key;
  std::string path;

  bool is_unchanged() const;
};

// What an image part of a message holds in place of the image: a path, a `data:` URL, an object with its bytes, or an
// index into the record's images. It is null for a bare placeholder. Unset if the part is no image. Throws InputError
// for video and audio.
std::optional<Json> source_of_part(const Json& part, const Record& record, const std::string& subject);

// Reads and decodes it, so that a bad one is found now. The result has no tokens yet. A file joins `files`.
Image read_image(const Json& source, const ImageProcessor& processor, const Place& place,
                 std::vector<ImageFile>& files);

}  // namespace drover::data
