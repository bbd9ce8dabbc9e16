// Finds where each record of a JSON file starts and ends, a block at a time, so that no file is held whole.
#include <fmt/format.h>

#include <algorithm>

#include "data/json_text.h"
#include "data/reader.h"

namespace drover {
namespace {

constexpr int end_of_file = -1;

// The bytes of a file in turn, with the line of the next one.
class Cursor {
 public:
  explicit Cursor(const fs::path& path) : file_(path) {}

  int peek() { return next_ < block_.size() || refill() ? static_cast<unsigned char>(block_[next_]) : end_of_file; }

  int take() {
    const int byte = peek();
    if (byte != end_of_file) ++next_;
    if (byte == '\n' || (byte == '\r' && peek() != '\n')) ++line_;
    return byte;
  }

  Place place() const { return {file_.path().string(), line_}; }

 private:
  bool refill() {
    constexpr uint64_t block_size = 1 << 16;
    block_.resize(std::min(block_size, file_.size() - offset_));
    file_.read(offset_, block_.data(), block_.size());
    offset_ += block_.size();
    next_ = 0;
    return !block_.empty();
  }

  RandomAccessFile file_;
  std::string block_;
  uint64_t offset_ = 0;
  size_t next_ = 0;
  int64_t line_ = 1;
};

bool is_space(int byte) { return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n'; }

class JsonReader : public RecordReader {
 public:
  explicit JsonReader(const fs::path& path) : cursor_(path) {
    in_array_ = skip_space() == '[';
    if (in_array_) cursor_.take();
  }

  std::optional<Record> next() override {
    if (in_array_) pass_separator();
    const int first = skip_space();
    if (first == end_of_file && !in_array_) return std::nullopt;
    if (first != '{') throw unexpected("a record in {braces}");
    started_ = true;
    const Place place = cursor_.place();
    take_object(place);
    return Record{parse_json(text_, place, "the record"), place, text_.size()};
  }

 private:
  // Also passes byte order marks, which files that were joined have in their middle.
  int skip_space() {
    while (is_space(cursor_.peek()) || cursor_.peek() == 0xEF) {
      if (cursor_.take() == 0xEF && (cursor_.take() != 0xBB || cursor_.take() != 0xBF)) throw unexpected("JSON");
    }
    return cursor_.peek();
  }

  // The comma before an array's next record, or the array's end.
  void pass_separator() {
    if (skip_space() == ']') {
      cursor_.take();
      in_array_ = false;
      if (skip_space() != end_of_file) throw unexpected("the end of the file after the array");
    } else if (started_) {
      if (cursor_.peek() != ',') throw unexpected("a comma or the array's closing bracket");
      cursor_.take();
    }
  }

  InputError unexpected(std::string_view wanted) {
    const Place place = cursor_.place();
    if (cursor_.peek() == end_of_file) {
      return {place, fmt::format("the file is cut off: expected {}", wanted), "Copy or write the file again"};
    }
    std::string found;
    while (found.size() < 24 && cursor_.peek() != end_of_file && cursor_.peek() != '\n' && cursor_.peek() != '\r') {
      found += static_cast<char>(cursor_.take());
    }
    return {place, fmt::format("expected {}, found {:?}", wanted, found),
            "Write one JSON object on each line, or one JSON array of objects"};
  }

  // Copies an object to text_. It only matches brackets: the parser judges the rest.
  void take_object(const Place& start) {
    text_.clear();
    int previous = 0;
    size_t depth = 0;
    do {
      const int byte = cursor_.take();
      // The second test stops a cut-off line from swallowing the rest of the file.
      if (byte == end_of_file || (byte == '{' && previous == '}')) {
        throw InputError(start, "the record is cut off, or lacks a bracket or a comma",
                         "Mend or remove the record that starts on this line");
      }
      text_ += static_cast<char>(byte);
      if (byte == '"') take_string();
      if (byte == '{' || byte == '[') ++depth;
      if (byte == '}' || byte == ']') --depth;
      if (!is_space(byte)) previous = byte;
    } while (depth > 0);
  }

  void take_string() {
    for (bool escaped = false;;) {
      const int byte = cursor_.peek();
      if (byte == end_of_file || byte == '\n' || byte == '\r') {
        throw InputError(cursor_.place(), "the line is cut off inside a string",
                         "Close the string; inside one, write a line break as \\n and a double quote as \\\"");
      }
      text_ += static_cast<char>(cursor_.take());
      if (byte == '"' && !escaped) return;
      escaped = byte == '\\' && !escaped;
    }
  }

  Cursor cursor_;
  std::string text_;
  bool in_array_ = false;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<RecordReader> read_json_records(const fs::path& path) { return std::make_unique<JsonReader>(path); }

}  // namespace drover
