#include "data/inspect.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "data/documents.h"
#include "data/micro_batch.h"

namespace drover::data {
namespace {

bool is_control(char character) { return static_cast<unsigned char>(character) < 0x20 || character == 0x7F; }

std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char character : text) {
    if (character == '"' || character == '\\') result += '\\';
    result += is_control(character) ? fmt::format("\\u{:04x}", int{character}) : std::string(1, character);
  }
  return result + '"';
}

// A line break is shown and also made, so that the text keeps its shape.
std::string visible(std::string_view text) {
  std::string result;
  for (size_t index = 0; index < text.size(); ++index) {
    const char character = text[index];
    // U+0080 to U+009F, which terminals obey too.
    if (character == '\xC2' && index + 1 < text.size() && static_cast<unsigned char>(text[index + 1]) < 0xA0) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[++index]));
    } else if (is_control(character)) {
      const std::string quoted = fmt::format("{:?}", character);
      result += quoted.substr(1, quoted.size() - 2) + (character == '\n' ? "\n" : "");
    } else {
      result += character;
    }
  }
  return result;
}

// The text of ids[begin, end). A token's text depends on what is before it, so both ends are decoded from the start.
std::string text_of(std::span<const TokenId> ids, size_t begin, size_t end, const TextCodec* codec) {
  if (codec == nullptr) {
    return fmt::format("{}{}", begin > 0 ? " " : "", fmt::join(ids.subspan(begin, end - begin), " "));
  }
  const std::string before = codec->tokenizer.decode(ids.first(begin), false);
  const std::string text = codec->tokenizer.decode(ids.first(end), false);
  size_t shared = std::ranges::mismatch(before, text).in2 - text.begin();
  while (shared > 0 && (text[shared] & 0xC0) == 0x80) --shared;
  return visible(std::string_view(text).substr(shared));
}

std::string marked(const std::string& text, bool colour) {
  return colour ? "\x1b[32m" + text + "\x1b[0m" : "[[" + text + "]]";
}

std::string describe_image(const Image& image) {
  const int64_t tiles = std::ssize(image.tile_starts);
  return fmt::format("<<image {}, {} x {} pixels{}: {} tokens, from token {}>>",
                     image.path.empty() ? "in the record" : visible(image.path), image.size.width, image.size.height,
                     tiles > 1 ? fmt::format(", {} tiles", tiles) : "", image.tokens.count, image.tokens.first);
}

std::string show_document(const Sample& document, std::span<const Image> images, std::string_view side,
                          const TextCodec* codec, bool colour) {
  std::string shown = fmt::format("\n{}{} ({} tokens, {} trained)\n", document.place.str(), side, document.ids.size(),
                                  document.targets());
  const auto trained = [&](size_t token) { return token > 0 && document.labels[token] != not_trained; };
  for (size_t begin = 0, end = 0; begin < document.ids.size(); begin = end) {
    const size_t next_image = images.empty() ? document.ids.size() : images.front().tokens.first;
    if (begin == next_image) {
      shown += describe_image(images.front());
      end = images.front().tokens.end();
      images = images.subspan(1);
      continue;
    }
    while (end < next_image && trained(end) == trained(begin)) ++end;
    const std::string text = text_of(document.ids, begin, end, codec);
    shown += trained(begin) ? marked(text, colour) : text;
  }
  return shown.ends_with('\n') ? shown : shown + '\n';
}

// M-RoPE's have a row for each axis.
std::string dump_positions(const Sample& document, std::span<const Image> images, const config::Config& config) {
  const int64_t length = std::ssize(document.ids);
  const std::vector<int32_t> positions =
      images.empty() ? training_positions(document, config) : positions_among(images, length);
  if (images.empty() || !images.front().has_grid_positions) return fmt::format("{}", positions);
  const std::vector<int64_t> offsets = grid_offsets(images, length);
  std::array<std::vector<int64_t>, 3> axes;
  for (int64_t index = 0; index < 3 * length; ++index) axes[index % 3].push_back(positions[index / 3] + offsets[index]);
  return fmt::format("{}", axes);
}

std::string dump_document(const Sample& document, std::span<const Image> images, const config::Config& config) {
  std::string members =
      fmt::format(R"("input_ids": [{}], "labels": [{}], "position_ids": {})", fmt::join(document.ids, ", "),
                  fmt::join(document.labels, ", "), dump_positions(document, images, config));
  std::vector<std::string> described;
  for (const Image& image : images) {
    described.push_back(fmt::format(R"({{"path": {}, "width": {}, "height": {}, "first_token": {}, "tokens": {}}})",
                                    image.path.empty() ? "null" : json_string(image.path), image.size.width,
                                    image.size.height, image.tokens.first, image.tokens.count));
  }
  return images.empty() ? members : fmt::format(R"({}, "images": [{}])", members, fmt::join(described, ", "));
}

std::string dump_line(const Sample& sample, const config::Config& config) {
  const std::vector<Sample> sides = documents_of(sample);
  const auto tokens = [&](size_t side) { return dump_document(sides[side], images_of_document(sample, side), config); };
  std::string members =
      sides.size() == 1 ? tokens(0) : fmt::format(R"("chosen": {{{}}}, "rejected": {{{}}})", tokens(0), tokens(1));
  if (config.data_kind() == config::DataKind::labelled)
    members += fmt::format(R"(, "label": {})", !sample.is_undesirable);
  return fmt::format(R"({{"source": {}, "line": {}, {}}})", json_string(sample.place.file), sample.place.line, members);
}

}  // namespace

void SampleDump::add(const SampleSet& samples) {
  if (std::error_code ignored; file_.has_parent_path()) fs::create_directories(file_.parent_path(), ignored);
  std::ofstream& out = out_ ? *out_ : out_.emplace(file_, std::ios::binary);
  for (int64_t index = 0; out && index < samples.size(); ++index) {
    out << dump_line(samples[index], config_) << '\n';
  }
  if (!out.flush()) {
    throw RunError(fmt::format("{}: cannot be written ({}). Check the folder's permissions and free space.",
                               file_.string(), std::strerror(errno)));
  }
}

bool SampleDump::is_standard_output() const {
  struct stat file{}, output{};
  return ::stat(file_.c_str(), &file) == 0 && ::fstat(STDOUT_FILENO, &output) == 0 && file.st_dev == output.st_dev &&
         file.st_ino == output.st_ino;
}

std::string show_samples(const SampleSet& samples, config::DataKind kind, const TextCodec* codec, int64_t count,
                         bool colour) {
  std::string shown = fmt::format("Trained tokens look {}.\n", marked("like this", colour));
  for (int64_t index = 0; index < std::min(count, samples.size()); ++index) {
    const Sample sample = samples[index];
    const std::vector<Sample> sides = documents_of(sample);
    if (sides.size() == 2) {
      shown += show_document(sides[0], images_of_document(sample, 0), ", chosen", codec, colour) +
               show_document(sides[1], images_of_document(sample, 1), ", rejected", codec, colour);
    } else {
      const char* label = sample.is_undesirable ? ", undesirable" : ", desirable";
      shown += show_document(sample, sample.images(), kind == config::DataKind::labelled ? label : "", codec, colour);
    }
  }
  return shown;
}

}  // namespace drover::data
