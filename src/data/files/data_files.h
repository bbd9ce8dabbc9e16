// Which files a dataset's entry names, and which of their records.
#pragma once

#include <vector>

#include "config/config.h"
#include "config/split.h"
#include "data/files/data_file.h"

namespace drover::data {

// One term of `split`.
struct DatasetPart {
  std::vector<DataFile> files;  // At least one, in the order in which they are read.
  config::SplitPart slice;
};

// Downloads no data yet. Throws InputError for files that are missing.
std::vector<DatasetPart> find_data_files(const config::DatasetConfig& dataset);

// Those of all parts, in order.
std::vector<DataFile> all_files(const std::vector<DatasetPart>& parts);

// Whether `path` stands for nothing on this machine, and has the form of a Hub id.
bool is_on_hub(const config::DatasetConfig& dataset);

// The first file's name, and how many more there are.
std::string describe_files(const std::vector<DatasetPart>& parts);

// The two sources of find_data_files. Each gives the files of every part.
void add_local_files(const config::DatasetConfig& dataset, std::vector<DatasetPart>& parts);
void add_hub_files(const config::DatasetConfig& dataset, std::vector<DatasetPart>& parts);

// For files that the entry names itself, and which are therefore one split.
void assign_named_files(const std::vector<DataFile>& files, const config::DatasetConfig& dataset,
                        std::vector<DatasetPart>& parts);

}  // namespace drover::data
