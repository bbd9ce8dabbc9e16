// Finds where each record of a JSON file starts and ends, a block at a time, so that no file is held whole.
#include <fmt/format.h>

#include <algorithm>

#include "data/files/json_text.h"
#include "data/files/reader.h"

namespace drover::data {
namespace {

constexpr int end_of_file = -1;

bool is_space(int byte) { return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n'; }

class JsonReader final : public TextualReader {
 public:
  explicit JsonReader(TextInput input) : TextualReader(std::move(input)) {
    in_array_ = skip_space() == '[';
    if (in_array_) take();
  }

  std::optional<Record> next() override {
    const std::optional<Place> place = take_record();
    if (!place) return std::nullopt;
    return Record{parse_json(text_, *place, "the record"), *place, text_.size()};
  }

  int64_t pass(int64_t count) override {
    int64_t passed = 0;
    while (passed < count && take_record()) ++passed;
    return passed;
  }

  void jump(const ReadPosition& position) override {
    started_ = position.offset > input_.position().offset;
    input_.jump(position);
  }

 private:
  int peek() {
    const std::string_view rest = input_.peek();
    return rest.empty() ? end_of_file : static_cast<unsigned char>(rest.front());
  }

  int take() {
    const int byte = peek();
    if (byte != end_of_file) input_.consume(1);
    return byte;
  }

  // Leaves its text in text_, and returns where it starts.
  std::optional<Place> take_record() {
    if (in_array_) pass_separator();
    const int first = skip_space();
    if (first == end_of_file && !in_array_) return std::nullopt;
    if (first != '{') throw unexpected("a record in {braces}");
    started_ = true;
    Place place = input_.place();
    take_object(place);
    return place;
  }

  // Also passes byte order marks, which files that were joined have in their middle.
  int skip_space() {
    while (is_space(peek()) || peek() == 0xEF) {
      if (take() == 0xEF && (take() != 0xBB || take() != 0xBF)) throw unexpected("JSON");
    }
    return peek();
  }

  // The comma before an array's next record, or the array's end.
  void pass_separator() {
    if (skip_space() == ']') {
      take();
      in_array_ = false;
      if (skip_space() != end_of_file) throw unexpected("the end of the file after the array");
    } else if (started_) {
      if (peek() != ',') throw unexpected("a comma or the array's closing bracket");
      take();
    }
  }

  InputError unexpected(std::string_view wanted) {
    const Place place = input_.place();
    if (peek() == end_of_file) {
      return {place, fmt::format("the file is cut off: expected {}", wanted), "Copy or write the file again"};
    }
    std::string found;
    while (found.size() < 24 && peek() != end_of_file && peek() != '\n' && peek() != '\r') {
      found += static_cast<char>(take());
    }
    return {place, fmt::format("expected {}, found {:?}", wanted, found),
            "Write one JSON object on each line, or one JSON array of objects"};
  }

  // It only matches brackets: the parser judges the rest.
  void take_object(const Place& start) {
    std::string_view text;
    size_t size = 0, depth = 0;
    const auto next_byte = [&] {
      if (size == text.size()) {
        if (size > max_record_bytes) {
          throw record_too_large(start, "Write one record for each sample, and not one object around them all");
        }
        text = input_.peek(size + 1);
      }
      return size < text.size() ? static_cast<unsigned char>(text[size++]) : end_of_file;
    };
    int previous = 0;
    do {
      const int byte = next_byte();
      // The second test stops a cut-off line from swallowing the rest of the file.
      if (byte == end_of_file || (byte == '{' && previous == '}')) {
        throw InputError(start, "the record is cut off, or lacks a bracket or a comma",
                         "Fix or remove the record that starts on this line");
      }
      if (const size_t quote = size; byte == '"' && !closes_string(next_byte)) {
        input_.consume(quote);
        throw InputError(input_.place(), "the line is cut off inside a string",
                         "Close the string; inside one, write a line break as \\n and a double quote as \\\"");
      }
      if (byte == '{' || byte == '[') ++depth;
      if (byte == '}' || byte == ']') --depth;
      if (!is_space(byte)) previous = byte;
    } while (depth > 0);
    text_ = text.substr(0, size);
    input_.consume(size);
  }

  static bool closes_string(const auto& next_byte) {
    for (bool escaped = false;;) {
      const int byte = next_byte();
      if (byte == end_of_file || byte == '\n' || byte == '\r') return false;
      if (byte == '"' && !escaped) return true;
      escaped = byte == '\\' && !escaped;
    }
  }

  std::string_view text_;  // In the input's block.
  bool in_array_ = false;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<RecordReader> read_json_records(TextInput input) {
  return std::make_unique<JsonReader>(std::move(input));
}

}  // namespace drover::data
