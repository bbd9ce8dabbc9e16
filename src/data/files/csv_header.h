// Finds a CSV file's header, and with it the separator.
#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "data/files/text_input.h"

namespace drover::data {

struct CsvHeader {
  char separator = ',';
  std::vector<std::string> cells;  // As they are written.
  // Each column's field. It is spelt as the dataset's types spell it, if it differs from that only in case or in the
  // spaces around it. Empty for a column without a name.
  std::vector<std::string> fields;
  std::vector<std::pair<std::string, std::string>> aliases;  // A further name, and the field that it repeats.
};

// Consumes the header, and the titles above it. `separator` is taken where the header shows none.
CsvHeader read_csv_header(TextInput& input, char separator, const config::DatasetConfig& dataset);

}  // namespace drover::data
