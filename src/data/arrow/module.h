// What the module that is linked with Arrow offers. It shares no code with the program, and its failures are
// std::exceptions with Arrow's words.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace drover::data {

class TableFile {
 public:
  virtual ~TableFile() = default;
  // Gives the next row in the form of parse_json, and about its size as text. False at the end.
  virtual bool next(Json& fields, size_t& bytes) = 0;
  // Passes over `count` rows, or fewer at the end, and returns how many.
  virtual int64_t pass(int64_t count) = 0;
  virtual double share_read() const = 0;
};

struct CsvCell {
  std::string text;
  bool is_quoted = false;
};
using CsvRow = std::vector<CsvCell>;

// Both lists are in the order of the text.
struct CsvRows {
  struct Misfit {
    std::string text;
    int cells = 0;
  };

  std::vector<CsvRow> rows;
  std::vector<Misfit> misfits;  // Those with another number of cells.
};

class ArrowModule {
 public:
  virtual ~ArrowModule() = default;
  virtual std::unique_ptr<TableFile> open_parquet(const std::string& path) const = 0;
  // Arrow's IPC format, as a file or as a stream.
  virtual std::unique_ptr<TableFile> open_arrow(const std::string& path) const = 0;
  // Some whole rows from the start of `text`, without empty lines. With `cells` at -1 the first row sets their number.
  virtual CsvRows split_csv(std::string_view text, char separator, int cells, bool is_whole_rest) const = 0;
};

extern "C" [[gnu::visibility("default")]] const ArrowModule* drover_arrow_module();

}  // namespace drover::data
