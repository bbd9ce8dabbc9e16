// A text file is one document. A large one comes in parts, so that no file is held whole.
#include <algorithm>
#include <cctype>

#include "data/files/json_text.h"
#include "data/files/reader.h"

namespace drover::data {
namespace {

constexpr size_t part_size = size_t{4} << 20;

// Before a lone space between two letters, where tokenizers part words anyway. Failing that, at a line's start,
// or at last before any character.
size_t end_of_part(std::string_view text) {
  const auto is_letter = [&](size_t at) { return std::isalpha(static_cast<unsigned char>(text[at])) != 0; };
  constexpr size_t searched = 1 << 16;
  for (size_t at = part_size - 1; at > part_size - searched; --at) {
    if (text[at] == ' ' && is_letter(at - 1) && is_letter(at + 1)) return at;
  }
  for (size_t at = part_size; at > part_size - searched; --at) {
    if (text[at - 1] == '\n' && std::isspace(static_cast<unsigned char>(text[at])) == 0) return at;
  }
  size_t at = part_size;
  while (at > part_size - 4 && ((text[at] & 0xC0) == 0x80 || text[at - 1] == '\r')) --at;
  return at;
}

class TextReader final : public TextualReader {
 public:
  TextReader(TextInput input, std::string field)
      : TextualReader(std::move(input)), field_(std::move(field)), start_(input_.position().offset) {}

  std::optional<Record> next() override {
    std::string_view rest = input_.peek(part_size + 1);
    if (rest.empty()) return std::nullopt;
    const bool is_last = rest.size() <= part_size;
    if (!is_last) rest = rest.substr(0, end_of_part(rest));
    std::string text = with_unix_line_ends(rest);
    Record record{Json::object(), input_.place(), text.size(), true, input_.position().offset == start_, is_last};
    input_.consume(rest.size());
    require_utf8(text, record.place);
    if (const auto zero = std::ranges::find(text, '\0'); zero != text.end()) {
      throw InputError({record.place.file, record.place.line + std::count(text.begin(), zero, '\n')},
                       "the text has a zero byte, as binary and UTF-16 files do", "Save the file as UTF-8 text");
    }
    record.fields[field_] = std::move(text);
    return record;
  }

 private:
  std::string field_;
  int64_t start_;
};

}  // namespace

std::unique_ptr<RecordReader> read_text_records(TextInput input, std::string field) {
  return std::make_unique<TextReader>(std::move(input), std::move(field));
}

}  // namespace drover::data
