#include "data/files/data_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/files/notes.h"

namespace drover::data {

std::vector<DatasetPart> find_data_files(const config::DatasetConfig& dataset) {
  const auto is_address = [](const std::string& path) { return path.find("://") != std::string::npos; };
  if (is_address(dataset.path) || std::ranges::any_of(dataset.data_files, is_address)) {
    throw InputError(dataset.place, "data at a URL is not supported",
                     "Download the file and give its path, or give a dataset's id on the Hub");
  }
  std::vector<DatasetPart> parts;
  for (const config::SplitPart& slice :
       config::parse_split(dataset.split.value_or("")).value_or(std::vector<config::SplitPart>(1))) {
    parts.push_back({.slice = slice});
  }
  (is_on_hub(dataset) ? add_hub_files : add_local_files)(dataset, parts);
  for (DatasetPart& part : parts) {
    for (DataFile& file : part.files) {
      if (dataset.ds_type != config::DatasetFileType::automatic) file.stated_type = dataset.ds_type;
    }
  }
  return parts;
}

void assign_named_files(const std::vector<DataFile>& files, const config::DatasetConfig& dataset,
                        std::vector<DatasetPart>& parts) {
  const std::string split = parts.front().slice.name;
  for (DatasetPart& part : parts) {
    if (part.slice.name != split) {
      throw InputError(dataset.place, "`split` joins two splits, and files that are named make only one",
                       "List each split's files as a dataset of its own");
    }
    part.files = files;
  }
  if (!split.empty() && split != "train") {
    log_note_once(
        fmt::format("{}: the files that are named are treated as the split {:?}", dataset.place.str(), split));
  }
  if (dataset.name) log_note_once(fmt::format("{}: `name` has no effect on files that are named", dataset.place.str()));
}

std::vector<DataFile> all_files(const std::vector<DatasetPart>& parts) {
  std::vector<DataFile> files;
  for (const DatasetPart& part : parts) files.insert(files.end(), part.files.begin(), part.files.end());
  return files;
}

std::string describe_files(const std::vector<DatasetPart>& parts) {
  size_t count = 0;
  for (const DatasetPart& part : parts) count += part.files.size();
  const std::string& first = parts.front().files.front().name;
  return count == 1 ? first : fmt::format("{} and {} more", first, count - 1);
}

}  // namespace drover::data
