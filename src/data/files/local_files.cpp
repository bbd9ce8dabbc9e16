// The files of a dataset on this machine: a file, a pattern or a folder.
#include <fmt/format.h>
#include <glob.h>

#include <algorithm>

#include "base/near_path.h"
#include "base/words.h"
#include "config/value.h"
#include "data/files/catalog.h"
#include "data/files/data_files.h"
#include "data/files/notes.h"
#include "hub/repository.h"

namespace drover::data {
namespace {

// What `folder` holds, without hidden files, by name.
std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code failure;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    if (std::string name = entry->path().filename().string(); !name.starts_with('.')) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

// All files below `folder`, as paths from it. Links to folders are followed, to a depth that ends any cycle.
FileNames files_below(const fs::path& folder, int depth = 0) {
  constexpr int deepest = 8;
  FileNames files;
  for (const std::string& name : names_in(folder)) {
    if (std::error_code ignored; !fs::is_directory(folder / name, ignored)) {
      files.push_back(name);
    } else if (depth < deepest) {
      for (const std::string& inner : files_below(folder / name, depth + 1)) files.push_back(fs::path(name) / inner);
    }
  }
  std::ranges::sort(files);
  return files;
}

std::optional<fs::path> near_miss(const fs::path& path) {
  const std::string name = path.filename().string();
  const std::string nearest = nearest_name(name, names_in(path.parent_path()));
  const bool is_near =
      !nearest.empty() && nearest != name && edit_distance(config::lower_case(name), config::lower_case(nearest)) <= 2;
  return is_near ? std::optional(path.parent_path() / nearest) : std::nullopt;
}

InputError not_found(const fs::path& path, const Place& place) {
  std::optional<fs::path> meant = near_miss(path);
  if (!meant) meant = near_path(path, /*only_folders=*/false);
  return {place, fmt::format("no file matches {:?}", path.string()),
          meant ? fmt::format("Did you mean {:?}?", meant->string())
                : "Check the path; relative paths start at the working folder"};
}

std::vector<fs::path> glob_paths(const fs::path& folder, const std::string& pattern) {
  std::string literal_folder;
  for (const char character : folder.string()) {
    if (std::string_view("*?[\\").find(character) != std::string_view::npos) literal_folder += '\\';
    literal_folder += character;
  }
  std::vector<fs::path> paths;
  glob_t found{};
  if (::glob((fs::path(literal_folder) / pattern).c_str(), GLOB_NOSORT, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  ::globfree(&found);
  return paths;
}

// The files that `pattern` names inside `folder`, by name.
std::vector<fs::path> expand(const fs::path& folder, const std::string& pattern, const Place& place) {
  if (std::error_code ignored; fs::exists(folder / pattern, ignored)) return {folder / pattern};
  std::vector<fs::path> paths;
  if (const size_t deep = ("/" + pattern).find("/**"); deep == std::string::npos) {
    paths = glob_paths(folder, pattern);
  } else {
    for (const fs::path& top : deep == 0 ? std::vector{folder} : glob_paths(folder, pattern.substr(0, deep))) {
      for (const std::string& name : Catalog{.names = files_below(top)}.matching(pattern.substr(deep)))
        paths.push_back(top / name);
    }
  }
  if (paths.empty()) throw not_found(folder / pattern, place);
  std::ranges::sort(paths);
  return paths;
}

// `path: json` and its kin name the type of `data_files`, as in the `datasets` library.
std::optional<config::DatasetFileType> type_named_by_path(const config::DatasetConfig& dataset) {
  if (std::error_code ignored; fs::exists(dataset.path, ignored)) return std::nullopt;
  if (dataset.path == "text") return config::DatasetFileType::text;
  const bool is_type =
      dataset.path == "json" || dataset.path == "csv" || dataset.path == "parquet" || dataset.path == "arrow";
  return is_type ? type_by_extension("data." + dataset.path) : std::nullopt;
}

std::vector<fs::path> named_paths(const config::DatasetConfig& dataset, const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const std::string& pattern : dataset.data_files) {
    // Axolotl's configs also give a folder together with paths from the working folder.
    std::error_code ignored;
    const bool inside =
        fs::exists(folder / pattern, ignored) ||
        !fs::path(pattern).lexically_normal().string().starts_with((folder / "").lexically_normal().string());
    std::ranges::move(expand(inside ? folder : "", pattern, dataset.place), std::back_inserter(paths));
  }
  return paths;
}

std::vector<DataFile> as_data_files(const std::vector<fs::path>& paths, config::DatasetFileType type,
                                    const Place& place) {
  std::vector<DataFile> files;
  for (const fs::path& path : paths) {
    // Data is read twice, for the cache's key and for its records, which a pipe does not allow.
    if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
      throw InputError(place, fmt::format("{:?} is not a regular file", path.string()),
                       "Name files, not pipes or folders within folders");
    }
    files.push_back({path, static_cast<int64_t>(fs::file_size(path)), type});
  }
  return files;
}

void add_folder(const config::DatasetConfig& dataset, const fs::path& folder, config::DatasetFileType type,
                std::vector<DatasetPart>& parts) {
  const Catalog catalog{folder, files_below(folder), [&](const std::string& name) { return folder / name; }};
  const Splits splits = find_splits(catalog, dataset);
  for (DatasetPart& part : parts) {
    std::vector<fs::path> paths;
    for (const std::string& name : files_of_split(splits, part.slice.name, catalog, dataset))
      paths.push_back(folder / name);
    part.files = as_data_files(paths, type, dataset.place);
  }
}

}  // namespace

bool is_on_hub(const config::DatasetConfig& dataset) {
  std::error_code ignored;
  const fs::path path = dataset.path;
  if (fs::exists(path, ignored) || type_named_by_path(dataset) || !hub::is_repository_id(dataset.path)) return false;
  // A slip in a local path should be reported as one. The rare id that ends like a file's name needs a `revision`.
  const bool is_like_a_file = type_by_extension(path) || path.extension() == ".bin";
  return dataset.revision || (!is_like_a_file && !(path.has_parent_path() && near_miss(path)));
}

void add_local_files(const config::DatasetConfig& dataset, std::vector<DatasetPart>& parts) {
  if (dataset.revision) log_note_once(fmt::format("{}: `revision` has no effect on local files", dataset.place.str()));
  const std::optional<config::DatasetFileType> named_type = type_named_by_path(dataset);
  const config::DatasetFileType type = named_type.value_or(config::DatasetFileType::automatic);
  const auto assign = [&](const std::vector<fs::path>& paths) {
    assign_named_files(as_data_files(paths, type, dataset.place), dataset, parts);
  };
  std::error_code ignored;
  if (named_type) {
    if (!dataset.data_files.empty()) return assign(named_paths(dataset, dataset.data_dir.value_or("")));
    if (!dataset.data_dir)
      throw InputError(dataset.place, fmt::format("`path: {}` names no files", dataset.path), "Add `data_files`");
    config::DatasetConfig whole = dataset;
    whole.data_dir.reset();
    return add_folder(whole, *dataset.data_dir, type, parts);
  }
  if (fs::is_directory(dataset.path, ignored)) {
    if (dataset.data_files.empty()) return add_folder(dataset, dataset.path, type, parts);
    return assign(
        named_paths(dataset, dataset.data_dir ? fs::path(dataset.path) / *dataset.data_dir : fs::path(dataset.path)));
  }
  if (dataset.data_files.empty() && !dataset.data_dir) return assign(expand({}, dataset.path, dataset.place));
  if (!fs::exists(dataset.path, ignored)) throw not_found(dataset.path, dataset.place);
  const char* key = dataset.data_dir ? "data_dir" : "data_files";
  throw InputError(dataset.place, fmt::format("`path` is a file, and `{}` names more", key),
                   fmt::format("Remove `{}`, or set `path` to the folder", key));
}

}  // namespace drover::data
