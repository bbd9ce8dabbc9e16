#include "data/files/catalog.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "base/json.h"
#include "config/table.h"
#include "data/files/data_file.h"
#include "data/files/notes.h"

namespace drover::data {
namespace {

constexpr std::string_view naming_remedy = "Name the files to read in `data_files`";

constexpr auto split_words = std::to_array<std::pair<const char*, const char*>>({
    {"train", "train training"},
    {"validation", "validation valid dev val"},
    {"test", "test testing eval evaluation"},
});

// Empty, or a path that ends in a slash.
std::string as_prefix(const fs::path& folder) {
  const std::string prefix = (folder / "").lexically_normal().string();
  return prefix == "./" || prefix == "." ? "" : prefix;
}

// What stands beside data, and is known not to be any.
bool is_paperwork(const fs::path& name) {
  constexpr std::array settings = {"config.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json"};
  const std::string stem = config::lower_case(name.stem().string());
  return stem == "readme" || stem == "license" || stem == "licence" ||
         std::ranges::count(settings, name.filename()) > 0;
}

FileNames data_among(const FileNames& names, const Catalog& catalog, const config::DatasetConfig& dataset) {
  FileNames data, others;
  for (const std::string& name : names) {
    const bool is_data =
        dataset.type == config::DatasetType::tokens ? name.ends_with(".bin") : type_by_extension(name).has_value();
    if (!is_paperwork(name)) (is_data ? data : others).push_back(name);
  }
  if (!data.empty() && !others.empty()) {
    log_note_once(fmt::format("{}: by their extensions, {} are not read. `data_files` can name them", catalog.label,
                              some_names(others)));
  }
  return data;
}

// Such as a file beside the archive that it came from.
void refuse_twins(const FileNames& names, const Catalog& catalog, const config::DatasetConfig& dataset) {
  std::map<fs::path, std::string> by_stem;
  for (const std::string& name : names) {
    fs::path stem = name;
    while (type_by_extension(stem)) stem.replace_extension();
    if (const auto [first, is_new] = by_stem.emplace(stem, name); !is_new) {
      throw InputError(
          dataset.place,
          fmt::format("{:?} has {:?} and {:?}, which may hold the same records", catalog.label, first->second, name),
          naming_remedy);
    }
  }
}

std::optional<std::string> split_named_in(const std::string& text) {
  std::string words = config::lower_case(text);
  std::ranges::replace_if(words, [](unsigned char character) { return std::isalpha(character) == 0; }, ' ');
  const std::vector<std::string> found = config::split(words);
  for (const auto& [split, spellings] : split_words) {
    if (std::ranges::find_first_of(found, config::split(spellings)) != found.end()) return split;
  }
  return std::nullopt;
}

// `push_to_hub` writes data/SPLIT-00000-of-00002.parquet, for a split of any name.
std::optional<std::string> split_of_pushed(const std::string& name) {
  if (!matches_pattern("data/*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*", name)) return std::nullopt;
  return name.substr(5, name.find("-of-") - 11);
}

// A folder's files are its data. Its subfolders count only where it has none.
void keep_top_files(FileNames& names, const std::string& prefix, const Catalog& catalog) {
  const auto is_below = [&](const std::string& name) { return name.find('/', prefix.size()) != std::string::npos; };
  const auto below = std::ranges::find_if(names, is_below);
  if (below == names.end() || std::ranges::all_of(names, is_below)) return;
  log_note_once(fmt::format("{}: files in subfolders, such as {:?}, are not read. `data_files: \"**\"` takes them all",
                            catalog.label, *below));
  std::erase_if(names, is_below);
}

// A repository may hold the same records in two formats, or notes beside them.
void keep_commonest_type(FileNames& names, const Catalog& catalog) {
  std::map<std::optional<config::DatasetFileType>, int64_t> counts;
  for (const std::string& name : names) ++counts[type_by_extension(name)];
  if (counts.size() < 2) return;
  using enum config::DatasetFileType;
  const config::DatasetFileType best = std::ranges::max({parquet, arrow, json, csv, tsv, text, automatic}, {},
                                                        [&](config::DatasetFileType type) { return counts[type]; });
  const auto is_other = [&](const std::string& name) { return type_by_extension(name) != best; };
  log_note_once(fmt::format("{}: only files of the most common format are read, so not files such as {:?}",
                            catalog.label, *std::ranges::find_if(names, is_other)));
  std::erase_if(names, is_other);
}

Splits splits_by_path(const Catalog& catalog, const std::string& prefix, const config::DatasetConfig& dataset) {
  FileNames names;
  for (const std::string& name : catalog.names) {
    if (name.starts_with(prefix)) names.push_back(name);
  }
  names = data_among(names, catalog, dataset);
  catalog.is_local ? keep_top_files(names, prefix, catalog) : keep_commonest_type(names, catalog);
  refuse_twins(names, catalog, dataset);
  using Rule = std::optional<std::string> (*)(const std::string&);
  constexpr std::array<Rule, 3> rules = {
      split_of_pushed, [](const std::string& name) { return split_named_in(fs::path(name).parent_path()); },
      [](const std::string& name) { return split_named_in(fs::path(name).filename()); }};
  for (const Rule rule : rules) {
    Splits splits;
    for (const std::string& name : names) {
      const std::optional<std::string> split = rule(name.substr(prefix.size()));
      (split ? splits.files[*split] : splits.unassigned).push_back(name);
    }
    // Where no split is asked for and none is held out, the word may be chance, as in the title of a book.
    const bool is_flat = std::ranges::none_of(
        names, [&](const std::string& name) { return name.find('/', prefix.size()) != std::string::npos; });
    if (catalog.is_local && is_flat && !dataset.split && splits.files.size() == 1 && splits.files.contains("train")) {
      if (splits.unassigned.empty()) break;
      log_note_once(
          fmt::format("{}: {} are read together with the files named for training. `split: train` leaves them out",
                      catalog.label, some_names(splits.unassigned)));
      break;
    }
    if (!splits.files.empty()) return splits;
  }
  return names.empty() ? Splits() : Splits{{{"train", names}}};
}

// The texts under `key` in one of the files that `save_to_disk` writes.
FileNames saved_names(const Catalog& catalog, const std::string& file, const char* key) {
  FileNames names;
  try {
    for (const Json& entry : read_json_object(catalog.fetch(file)).value(key, Json::array())) {
      names.push_back(entry.is_object() ? entry.at("filename") : entry);
    }
  } catch (const Json::exception&) {
    throw InputError({catalog.label + "/" + file}, fmt::format("`{}` is malformed", key), "Save the dataset again");
  }
  return names;
}

FileNames saved_files(const Catalog& catalog, const std::string& prefix) {
  const std::string state = prefix + "state.json";
  FileNames names = catalog.has(state) ? saved_names(catalog, state, "_data_files") : FileNames{"state.json"};
  for (std::string& name : names) {
    name.insert(0, prefix);
    if (!catalog.has(name))
      throw InputError({catalog.label}, fmt::format("lacks {:?}", name), "Save the dataset again");
  }
  return names;
}

Splits saved_splits(const Catalog& catalog, const std::string& prefix) {
  Splits splits;
  if (catalog.has(prefix + "dataset_dict.json")) {
    for (const std::string& split : saved_names(catalog, prefix + "dataset_dict.json", "splits")) {
      splits.files[split] = saved_files(catalog, prefix + split + "/");
    }
  } else if (catalog.has(prefix + "state.json") && catalog.has(prefix + "dataset_info.json")) {
    splits.files["train"] = saved_files(catalog, prefix);
  }
  return splits;
}

Splits card_splits(const Catalog& catalog, const std::string& prefix, const CardSubset& subset,
                   const config::DatasetConfig& dataset) {
  Splits splits;
  for (const auto& [split, patterns] : subset.patterns) {
    FileNames& files = splits.files[split];
    for (const std::string& pattern : patterns)
      std::ranges::move(catalog.matching(prefix + pattern), std::back_inserter(files));
    if (const FileNames data = data_among(files, catalog, dataset); !data.empty()) files = data;
  }
  return splits;
}

std::vector<std::string> names_of(const std::map<std::string, FileNames>& splits) {
  const auto names = std::views::keys(splits);
  return {names.begin(), names.end()};
}

std::string default_split(const Splits& splits, const config::DatasetConfig& dataset) {
  if (splits.files.size() == 1 && (splits.unassigned.empty() || dataset.is_for_evaluation))
    return splits.files.begin()->first;
  if (!dataset.is_for_evaluation) return "train";
  return splits.files.contains("test") ? "test" : "validation";
}

}  // namespace

bool matches_pattern(std::string_view pattern, std::string_view name) {
  const size_t pattern_end = pattern.find('/'), name_end = name.find('/');
  const std::string step(pattern.substr(0, pattern_end));
  const bool has_folder = name_end != std::string_view::npos;
  if (pattern_end == std::string_view::npos) {
    return step == "**" || (!has_folder && ::fnmatch(step.c_str(), std::string(name).c_str(), 0) == 0);
  }
  const std::string_view rest = pattern.substr(pattern_end + 1);
  if (step == "**")
    return matches_pattern(rest, name) || (has_folder && matches_pattern(pattern, name.substr(name_end + 1)));
  return has_folder && ::fnmatch(step.c_str(), std::string(name.substr(0, name_end)).c_str(), 0) == 0 &&
         matches_pattern(rest, name.substr(name_end + 1));
}

std::string some_names(const std::vector<std::string>& names) {
  constexpr size_t most = 12;
  std::string text;
  for (size_t index = 0; index < std::min(most, names.size()); ++index) {
    text += fmt::format("{}{:?}", index > 0 ? ", " : "", names[index].substr(0, 80));
  }
  return names.size() > most ? fmt::format("{} and {} more", text, names.size() - most) : text;
}

bool Catalog::has(const std::string& name) const { return std::ranges::binary_search(names, name); }

FileNames Catalog::matching(const std::string& pattern) const {
  const std::string plain = fs::path(pattern).lexically_normal();
  if (has(plain)) return {plain};
  FileNames found;
  std::ranges::copy_if(names, std::back_inserter(found),
                       [&](const std::string& name) { return name != "README.md" && matches_pattern(plain, name); });
  return found;
}

Splits find_splits(const Catalog& catalog, const config::DatasetConfig& dataset) {
  const std::string prefix = as_prefix(dataset.data_dir.value_or(""));
  // As in `datasets`, a `data_dir` of the user's own sets the card aside.
  const std::optional<CardSubset> subset =
      dataset.data_dir && !dataset.name ? std::nullopt : find_card_subset(catalog, dataset);
  if (subset) {
    const std::string folder = dataset.data_dir ? prefix : as_prefix(subset->data_dir);
    const bool has_patterns = !subset->patterns.empty() && !dataset.data_dir;
    return has_patterns ? card_splits(catalog, folder, *subset, dataset) : splits_by_path(catalog, folder, dataset);
  }
  Splits splits = saved_splits(catalog, prefix);
  if (splits.files.empty()) splits = splits_by_path(catalog, prefix, dataset);
  if (!splits.files.empty() && dataset.name.value_or("default") != "default") {
    throw InputError(dataset.place,
                     fmt::format("`{}` lists no subsets, so it has none named {:?}", catalog.label, *dataset.name),
                     "Remove `name`, and choose files with `data_dir` or `data_files`");
  }
  return splits;
}

Splits find_converted_splits(const Catalog& catalog, const config::DatasetConfig& dataset) {
  std::map<std::string, FileNames> subsets;
  for (const std::string& name : catalog.matching("*/*/*.parquet"))
    subsets[name.substr(0, name.find('/'))].push_back(name);
  const std::string wanted = dataset.name.value_or(subsets.size() == 1 ? subsets.begin()->first : "default");
  if (!subsets.contains(wanted)) {
    throw InputError(dataset.place, fmt::format("`{}` has no subset named {:?}", catalog.label, wanted),
                     fmt::format("Set `name` to one of {}", some_names(names_of(subsets))));
  }
  Splits splits;
  for (const std::string& name : subsets[wanted]) {
    std::string split = fs::path(name).parent_path().filename();
    if (split.starts_with("partial-")) split.erase(0, split.find('-') + 1);
    splits.files[split.substr(0, split.find("-part"))].push_back(name);  // Past 10,000 files: train-part0, train-part1.
  }
  return splits;
}

FileNames files_of_split(const Splits& splits, const std::string& wanted, const Catalog& catalog,
                         const config::DatasetConfig& dataset) {
  const std::string folder = (fs::path(catalog.label) / dataset.data_dir.value_or("")).string();
  if (splits.files.empty()) {
    throw InputError(
        dataset.place,
        fmt::format(
            "{:?} has no {}", dataset.data_dir ? folder : catalog.label,
            dataset.type == config::DatasetType::tokens ? ".bin file" : "JSON, text, CSV, TSV, Parquet or Arrow file"),
        naming_remedy);
  }
  const std::string split = wanted.empty() ? default_split(splits, dataset) : wanted;
  const auto found = splits.files.find(split);
  if (found == splits.files.end() && split == "train" && !splits.unassigned.empty()) {
    throw InputError(dataset.place,
                     fmt::format("{:?} mixes {:?} with files that look like training data", catalog.label,
                                 splits.files.begin()->second.front()),
                     naming_remedy);
  }
  if (found == splits.files.end()) {
    throw InputError(dataset.place, fmt::format("{:?} has no split {:?}", catalog.label, split),
                     fmt::format("Set `split` to one of {}", some_names(names_of(splits.files))));
  }
  if (found->second.empty()) {
    throw InputError(dataset.place, fmt::format("{:?} has no files for its split {:?}", catalog.label, split),
                     naming_remedy);
  }
  if (wanted.empty() && (splits.files.size() > 1 || split != "train" || dataset.is_for_evaluation)) {
    log_note_once(fmt::format("{}: `split` is unset, so the split {:?} of {:?} is read", dataset.place.str(), split,
                              catalog.label));
  }
  if (!splits.unassigned.empty()) {
    log_note_once(fmt::format("{}: the names of {} indicate no split, so they are not read", catalog.label,
                              some_names(splits.unassigned)));
  }
  return found->second;
}

}  // namespace drover::data
