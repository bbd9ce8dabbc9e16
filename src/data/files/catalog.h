// The files under a folder or in a Hub repository, and which of them make each split.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "config/config.h"

namespace drover::data {

using FileNames = std::vector<std::string>;

struct Catalog {
  std::string label;  // The folder or the id.
  FileNames names;    // Sorted, from the top, without hidden files.
  std::function<fs::path(const std::string& name)> fetch;
  bool is_local = true;

  bool has(const std::string& name) const;
  // Those that `pattern` matches, in which `*` stays within a folder and `**` does not.
  FileNames matching(const std::string& pattern) const;
};

bool matches_pattern(std::string_view pattern, std::string_view name);

struct Splits {
  std::map<std::string, FileNames> files;  // By the split's name.
  FileNames unassigned;                    // Data files that no split has.
};

// As the `datasets` library finds them: from what `save_to_disk` wrote, or from the card's `configs`, or else from
// words such as `train` and `test` in the files' paths. Reads the dataset's `name` and `data_dir`.
Splits find_splits(const Catalog& catalog, const config::DatasetConfig& dataset);

// `wanted` is a split's name, or empty for the default. Throws InputError if there is no such split.
FileNames files_of_split(const Splits& splits, const std::string& wanted, const Catalog& catalog,
                         const config::DatasetConfig& dataset);

// One subset of a dataset, as its card gives it.
struct CardSubset {
  std::string data_dir;
  std::map<std::string, std::vector<std::string>> patterns;  // By split. Empty: the files' paths decide.
};

// The subset that the dataset's `name` asks for, or else the default. Unset if there is no card, or it lists none.
std::optional<CardSubset> find_card_subset(const Catalog& catalog, const config::DatasetConfig& dataset);

// The revision at which the Hub keeps its own conversion of a dataset, as SUBSET/SPLIT/0000.parquet.
constexpr std::string_view parquet_revision = "refs/convert/parquet";
Splits find_converted_splits(const Catalog& catalog, const config::DatasetConfig& dataset);

// For messages: the first of them, in quotes.
std::string some_names(const std::vector<std::string>& names);

}  // namespace drover::data
