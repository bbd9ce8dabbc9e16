#include "data/image_source.h"

#include <fmt/format.h>

#include "base/base64.h"
#include "base/digest.h"
#include "base/json.h"
#include "data/field_account.h"
#include "data/images/decode.h"

namespace drover::data {
namespace {

// Beside the data file, or else from the working folder. Empty if it is in neither place.
fs::path find_image_file(const std::string& written, const std::string& data_file) {
  const fs::path name = with_home_expanded(written);
  for (const fs::path& path : {fs::path(data_file).parent_path() / name, name}) {
    if (std::error_code absent; fs::is_regular_file(path, absent)) return fs::absolute(path);
  }
  return {};
}

const Json* first_member(const Json& object, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const auto found = object.find(name); found != object.end() && !found->is_null()) return &*found;
  }
  return nullptr;
}

// Either the image's path, or its bytes in base64.
struct Written {
  std::string text;
  bool is_base64 = false;
};

Written written_in(const Json& source, const Place& place, bool holds_bytes = false) {
  if (const Json* bytes = first_member(source, {"bytes", "base64", "data"})) return written_in(*bytes, place, true);
  if (const Json* name = first_member(source, {"path", "url", "image", "image_url"})) return written_in(*name, place);
  if (!source.is_string()) {
    throw InputError(place, fmt::format("an image is given as {}", describe(source)),
                     R"(Give its path, a `data:` URL, or {"base64": "..."})");
  }
  const auto& text = source.get_ref<const std::string&>();
  if (text.starts_with("data:")) return {text.substr(text.find(',') + 1), true};
  if (text.starts_with("file://")) return {text.substr(std::strlen("file://"))};
  // The URL is not shown, since it may hold an access token.
  if (const size_t scheme = text.find("://"); scheme != std::string::npos && scheme == text.find_first_of(":/"))
    throw InputError(place, "an image is given by a URL, and nothing is fetched", "Download it, and give its path");
  const bool starts_as_image = text.starts_with("/9j/") || text.starts_with("iVBORw0KGg") || text.starts_with("UklGR");
  return {text, holds_bytes || (starts_as_image && text.find('.') == std::string::npos)};
}

std::string bytes_of_file(const std::string& written, const Place& place, Image& image) {
  constexpr uintmax_t most_bytes = uintmax_t{1} << 30;
  image.path = find_image_file(written, place.file);
  if (image.path.empty()) {
    throw InputError(place, fmt::format("the image {:.200?} is not found", written),
                     written.find('\\') != std::string::npos ? "Write its path with / between the folders"
                     : place.line == 0 ? "Check its path"
                                       : "Give its path from the data file's folder or from the working folder");
  }
  if (fs::file_size(image.path) > most_bytes)
    throw InputError(place, fmt::format("the image {:?} is larger than 1 GiB", written), "Shrink it");
  return read_file(image.path);
}

}  // namespace

bool ImageFile::is_unchanged() const try {
  return find_image_file(written, data_file) == path && Digest().add_file(path).hex() == key;
} catch (const InputError&) {
  return false;
}

std::optional<Json> source_of_part(const Json& part, const Record& record, const std::string& subject) {
  const Fields fields(part, record.place, subject);
  std::string kind = fields.text_or("type", "");
  const Json* const gemini = first_member(part, {"inlineData", "inline_data", "fileData", "file_data"});
  if (gemini != nullptr) {
    const Json* const type = first_member(*gemini, {"mimeType", "mime_type"});
    kind = type != nullptr && type->is_string() ? type->get<std::string>() : "image";
  }
  for (const char* name : {"image", "video", "audio"}) {
    if (kind.empty() && first_member(part, {name}) != nullptr) kind = name;
  }
  for (const char* medium : {"video", "audio"}) {
    if (kind.find(medium) == std::string::npos) continue;
    throw InputError(record.place, fmt::format("{} is {}, and only text and images are supported", subject, medium),
                     "Remove the part, or the record");
  }
  if (kind.find("image") == std::string::npos) return std::nullopt;
  if (gemini != nullptr) {
    const Json* const link = first_member(*gemini, {"fileUri", "file_uri"});
    return link != nullptr ? *link : *gemini;
  }
  note_other_fields(part, {"type", "bytes", "base64", "path", "url", "image", "image_url", "source", "index"},
                    "content.", record);
  if (first_member(part, {"bytes", "base64", "path", "url", "image", "image_url"}) != nullptr) return part;
  const Json* const other = first_member(part, {"source", "index"});
  return other != nullptr ? *other : Json();
}

Image read_image(const Json& source, const ImageProcessor& processor, const Place& place,
                 std::vector<ImageFile>& files) {
  const Written written = written_in(source, place);
  Image image{.place = place};
  std::optional<std::string> bytes =
      written.is_base64 ? from_base64(written.text) : bytes_of_file(written.text, place, image);
  if (!bytes) throw InputError(place, "an image's bytes are not valid base64", "Encode the image's file again");
  image.key = Digest().add(*bytes).hex();
  image.file_bytes = std::ssize(*bytes);
  try {
    image.size = decode_image(*bytes, processor.most_pixels).size;
    image.grid = processor.grid(processor.layout(image.size));
  } catch (const BadImage& bad) {
    const std::string name = written.is_base64 ? "an image in the record" : fmt::format("the image {:?}", written.text);
    throw InputError(place, fmt::format("{} {}", name, bad.what()), bad.remedy);
  }
  image.has_grid_positions = processor.has_grid_positions();
  if (written.is_base64) {
    image.owned_bytes = std::make_shared<const std::string>(std::move(*bytes));
    image.bytes = *image.owned_bytes;
  } else {
    files.push_back({written.text, place.file, image.key, image.path});
  }
  return image;
}

}  // namespace drover::data
