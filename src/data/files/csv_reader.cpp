// CSV and TSV. Arrow splits the text, and forgives stray quotes; so each row is spelt out again and compared with the
// file, which also gives its line.
#include <fmt/format.h>

#include <algorithm>

#include "config/value.h"
#include "data/arrow/module.h"
#include "data/files/csv_header.h"
#include "data/files/json_text.h"
#include "data/files/notes.h"
#include "data/files/reader.h"

namespace drover::data {
namespace {

constexpr std::string_view quoting_remedy =
    "Put a cell that holds a quote, a separator or a line break in double quotes, and double the quotes inside it";

std::string spelling_of(const CsvRow& row, char separator) {
  std::string text;
  for (const CsvCell& cell : row) {
    if (&cell != &row.front()) text += separator;
    if (!cell.is_quoted) {
      text += cell.text;
      continue;
    }
    text += '"';
    for (const char character : cell.text) text.append(character == '"' ? 2 : 1, character);
    text += '"';
  }
  return text;
}

class CsvReader final : public TextualReader {
 public:
  CsvReader(TextInput input, char separator, const config::DatasetConfig& dataset)
      : TextualReader(std::move(input)), header_(read_csv_header(input_, separator, dataset)) {}

  std::optional<Record> next() override {
    while (pass_line_ends()) {
      if (next_row_ == split_.rows.size() && next_misfit_ == split_.misfits.size()) split_more();
      if (next_misfit_ < split_.misfits.size() && comes_next(split_.misfits[next_misfit_].text)) {
        pass_if_blank(split_.misfits[next_misfit_++]);
      } else if (std::optional<Record> record = take_row()) {
        return record;
      }
    }
    return std::nullopt;
  }

 private:
  bool pass_line_ends() {
    while (input_.peek().starts_with('\n') || input_.peek().starts_with('\r')) input_.consume(1);
    return !input_.peek().empty();
  }

  void split_more() {
    next_row_ = next_misfit_ = 0;
    for (size_t size = size_t{1} << 18;; size *= 2) {
      const std::string_view text = input_.peek(size).substr(0, size);
      split_ =
          arrow_module().split_csv(text, header_.separator, static_cast<int>(header_.cells.size()), text.size() < size);
      if (!split_.rows.empty() || !split_.misfits.empty() || text.size() < size) return;
      if (size >= max_record_bytes) throw record_too_large(input_.place(), "Check that its quotes are closed");
    }
  }

  bool comes_next(std::string_view row) {
    const std::string_view text = input_.peek(row.size() + 1);
    return text.starts_with(row) && (text.size() == row.size() || text[row.size()] == '\n' || text[row.size()] == '\r');
  }

  void pass_if_blank(const CsvRows::Misfit& misfit) {
    if (misfit.text.find_first_not_of(std::string(" \t") + header_.separator) != std::string::npos) {
      throw InputError(input_.place(),
                       fmt::format("the row has {} cell{} separated by {:?}, but the header has {}", misfit.cells,
                                   misfit.cells == 1 ? "" : "s", header_.separator, header_.cells.size()),
                       quoting_remedy);
    }
    input_.consume(misfit.text.size());
  }

  // Unset for a row that holds no record.
  std::optional<Record> take_row() {
    const Place place = input_.place();
    const std::string spelling =
        next_row_ < split_.rows.size() ? spelling_of(split_.rows[next_row_], header_.separator) : "";
    if (!comes_next(spelling)) {
      throw InputError(place, "a cell opens with a double quote that does not close at its end", quoting_remedy);
    }
    input_.consume(spelling.size());
    require_utf8(spelling, place);
    const CsvRow& row = split_.rows[next_row_++];
    const auto is_blank = [](const CsvCell& cell) { return cell.text.find_first_not_of(" \t") == std::string::npos; };
    if (std::ranges::all_of(row, is_blank)) return std::nullopt;
    const auto is_heading = [](const CsvCell& cell, const std::string& heading) {
      const std::string_view text = without_bom(cell.text);
      return text.size() == heading.size() && config::lower_case(text) == config::lower_case(heading);
    };
    if (std::ranges::equal(row, header_.cells, is_heading)) {
      log_note_once(fmt::format("{}: rows that repeat the header are skipped", place.file));
      return std::nullopt;
    }
    Record record{Json::object(), place, spelling.size()};
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string& field = header_.fields[column];
      const std::string& text = row[column].text;
      if (!field.empty()) record.fields[field] = text.empty() ? Json() : Json(with_unix_line_ends(text));
    }
    for (const auto& [alias, field] : header_.aliases) record.fields[alias] = Json(record.fields[field]);
    return record;
  }

  CsvHeader header_;
  CsvRows split_;
  size_t next_row_ = 0;
  size_t next_misfit_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> read_csv_records(TextInput input, char separator, const config::DatasetConfig& dataset) {
  return std::make_unique<CsvReader>(std::move(input), separator, dataset);
}

}  // namespace drover::data
