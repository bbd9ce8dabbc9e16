// The header is the line, below titles alone, that names the most fields which the dataset could use. Without one it is
// the first line, and the dataset's type then reports the fields that it found.
#include "data/files/csv_header.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/words.h"
#include "config/value.h"
#include "data/arrow/module.h"
#include "data/files/json_text.h"
#include "data/files/notes.h"
#include "data/files/reader.h"

namespace drover::data {
namespace {

constexpr size_t searched_bytes = 1 << 18;
constexpr size_t searched_lines = 20;

using Names = std::vector<std::string>;

// A reward may know such a column by its own spelling, so a record has it under both.
constexpr std::array prompt_and_reply_fields = {
    "prompt",          "question",          "query", "completion", "response", "chosen", "rejected",
    "chosen_response", "rejected_response", "label", "kto_tag",    "image",    "images"};

Names usable_fields(const config::DatasetConfig& dataset) {
  const config::CustomPrompt& prompt = dataset.custom;
  Names names = {dataset.field,       dataset.field_messages.value_or("messages"),
                 "conversations",     dataset.field_tools,
                 prompt.field_system, prompt.field_instruction,
                 prompt.field_input,  prompt.field_output,
                 "segments",          "history",
                 "input_ids",         "labels"};
  for (const auto& named : {dataset.field_images, dataset.field_prompt, dataset.field_chosen, dataset.field_rejected,
                            dataset.field_completion, dataset.field_label, prompt.field_prompt, prompt.field_chosen,
                            prompt.field_rejected, prompt.field_completion, prompt.field_label}) {
    if (named) names.push_back(*named);
  }
  names.insert(names.end(), prompt_and_reply_fields.begin(), prompt_and_reply_fields.end());
  return names;
}

Names cells_of(std::string_view line, char separator) {
  Names cells;
  for (CsvRow& row : arrow_module().split_csv(line, separator, -1, true).rows) {
    for (CsvCell& cell : row) cells.push_back(std::move(cell.text));
  }
  return cells;
}

CsvHeader as_header(std::string_view line, char separator, const Names& usable) {
  CsvHeader header{separator, cells_of(line, separator)};
  for (const std::string& cell : header.cells) {
    std::string field = trimmed(cell);
    for (const std::string& name : usable) {
      const bool is_taken = std::ranges::count(header.cells, name) > 0;
      if (std::ranges::count(usable, field) == 0 && !is_taken &&
          config::lower_case(name) == config::lower_case(field)) {
        field = name;
      }
    }
    if (field != trimmed(cell) && std::ranges::count(prompt_and_reply_fields, field) > 0)
      header.aliases.emplace_back(trimmed(cell), field);
    header.fields.push_back(std::move(field));
  }
  return header;
}

int64_t count_usable(const CsvHeader& header, const Names& usable) {
  return std::ranges::count_if(header.fields,
                               [&](const std::string& field) { return std::ranges::count(usable, field) > 0; });
}

CsvHeader best_reading(std::string_view line, const std::string& separators, const Names& usable) {
  std::vector<CsvHeader> readings;
  for (const char separator : separators) readings.push_back(as_header(line, separator, usable));
  return std::ranges::max(readings, {}, [&](const CsvHeader& header) {
    return std::pair(count_usable(header, usable), header.cells.size());
  });
}

// A title fills fewer cells than the header below it, or a single one.
bool is_title(std::string_view line, const CsvHeader& header) {
  const auto filled = [](const Names& cells) {
    return std::ranges::count_if(cells, [](const std::string& cell) { return !trimmed(cell).empty(); });
  };
  return filled(cells_of(line, header.separator)) < std::max<int64_t>(2, filled(header.cells));
}

void check_header(const CsvHeader& header, const Place& place) {
  for (const std::string& field : header.fields) {
    if (field.empty() || std::ranges::count(header.fields, field) == 1) continue;
    throw InputError(place, fmt::format("the header has the column {:?} twice", field.substr(0, 60)),
                     "Rename one of them");
  }
  const auto is_padded = [](const std::string& cell) { return cell.starts_with(' '); };
  if (header.cells.size() > 1 && std::all_of(header.cells.begin() + 1, header.cells.end(), is_padded)) {
    throw InputError(place,
                     "the header has a space after each separator, so it is unclear which spaces belong to the text",
                     "Remove those spaces throughout the file");
  }
}

}  // namespace

CsvHeader read_csv_header(TextInput& input, char separator, const config::DatasetConfig& dataset) {
  const Names usable = usable_fields(dataset);
  const std::string_view text = input.peek(searched_bytes).substr(0, searched_bytes);
  std::string separators = separator + std::string(",;\t|");
  std::vector<std::string_view> lines;
  for (size_t begin = 0, end = 0; begin < text.size() && lines.size() < searched_lines; begin = end + 1) {
    end = std::min(text.find_first_of("\r\n", begin), text.size());
    const std::string_view line = text.substr(begin, end - begin);
    if (lines.empty() && line.size() == 5 && line.starts_with("sep=")) {
      separators = line.substr(4);  // As Excel writes it.
    } else if (line.find_first_not_of(" " + separators) != std::string_view::npos) {
      lines.push_back(line);
    }
  }
  if (lines.empty()) return {separator, {""}, {""}};

  size_t chosen = 0;
  for (int64_t index = 0, most_usable = 0; index < std::ssize(lines); ++index) {
    const CsvHeader reading = best_reading(lines[index], separators, usable);
    const auto is_its_title = [&](std::string_view above) { return is_title(above, reading); };
    if (count_usable(reading, usable) > most_usable &&
        std::all_of(lines.begin(), lines.begin() + index, is_its_title)) {
      chosen = index;
      most_usable = count_usable(reading, usable);
    }
  }
  const CsvHeader header = best_reading(lines[chosen], separators, usable);
  input.consume(lines[chosen].data() - text.data());
  require_utf8(lines[chosen], input.place());
  check_header(header, input.place());
  if (chosen > 0) {
    log_note_once(fmt::format("{}: this is the header, and the lines above it are skipped", input.place().str()));
  }
  input.consume(lines[chosen].size());
  return header;
}

}  // namespace drover::data
