#include "data/reader.h"

#include <algorithm>
#include <utility>

#include "data/json_text.h"

namespace drover {
namespace {

// CRLF and CR become LF, as when Python reads text.
std::string with_unix_line_ends(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  char previous = 0;
  for (const char character : text) {
    if (character != '\n' || previous != '\r') result += character == '\r' ? '\n' : character;
    previous = character;
  }
  return result;
}

// A text file is one document.
class TextReader : public RecordReader {
 public:
  TextReader(fs::path path, std::string field) : path_(std::move(path)), field_(std::move(field)) {}

  std::optional<Record> next() override {
    if (std::exchange(done_, true)) return std::nullopt;
    std::string text = with_unix_line_ends(without_bom(read_file(path_)));
    if (text.empty()) return std::nullopt;
    Record record{Json::object(), {path_.string(), 1}, text.size(), true};
    require_utf8(text, record.place);
    if (const auto zero = std::ranges::find(text, '\0'); zero != text.end()) {
      throw InputError({path_.string(), 1 + std::count(text.begin(), zero, '\n')},
                       "the text has a zero byte, as binary and UTF-16 files do", "Save the file as UTF-8 text");
    }
    record.fields[field_] = std::move(text);
    return record;
  }

 private:
  fs::path path_;
  std::string field_;
  bool done_ = false;
};

class DatasetReader : public RecordReader {
 public:
  DatasetReader(const DatasetConfig& dataset, const std::vector<DataFile>& files) : dataset_(dataset), files_(files) {}

  std::optional<Record> next() override {
    while (!dataset_.max_samples || seen_ - dataset_.skip < *dataset_.max_samples) {
      std::optional<Record> record = current_ ? current_->next() : std::nullopt;
      if (record) {
        if (++seen_ > dataset_.skip) return record;
      } else if (next_file_ < files_.size()) {
        current_ = open(files_[next_file_++]);
      } else {
        break;
      }
    }
    return std::nullopt;
  }

 private:
  std::unique_ptr<RecordReader> open(const DataFile& file) const {
    if (file.kind == FileKind::json) return read_json_records(file.path);
    return std::make_unique<TextReader>(file.path, dataset_.field);
  }

  const DatasetConfig& dataset_;
  const std::vector<DataFile>& files_;
  std::unique_ptr<RecordReader> current_;
  size_t next_file_ = 0;
  int64_t seen_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> read_dataset(const DatasetConfig& dataset, const std::vector<DataFile>& files) {
  return std::make_unique<DatasetReader>(dataset, files);
}

}  // namespace drover
