#include "data/data_files.h"

#include <fmt/format.h>
#include <glob.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

#include "base/words.h"

namespace drover {
namespace {

constexpr std::string_view convert_remedy = "Convert it to JSON Lines";
constexpr std::string_view unpack_remedy = "Unpack it first";
constexpr std::string_view encoding_remedy = "Save it as UTF-8, or convert it with iconv";

// A kind of file that has no reader, known by its extension or its first bytes.
struct OtherFormat {
  std::string_view name;
  std::string_view extension;
  std::string_view magic;
  std::string_view remedy;
};

constexpr auto other_formats = std::to_array<OtherFormat>({
    {"Parquet", ".parquet", "PAR1\x15", convert_remedy},
    {"Arrow", ".arrow", "ARROW1", convert_remedy},
    {"CSV", ".csv", "", convert_remedy},
    {"TSV", ".tsv", "", convert_remedy},
    {"Excel", ".xlsx", "", convert_remedy},
    {"gzip", ".gz", "\x1F\x8B", unpack_remedy},
    {"zstd", ".zst", "\x28\xB5\x2F\xFD", unpack_remedy},
    {"bzip2", ".bz2", "BZh91AY", unpack_remedy},
    {"xz", ".xz", "\xFD\x37zXZ", unpack_remedy},
    {"zip", ".zip", "PK\x03\x04", unpack_remedy},
    {"UTF-32", "", {"\xFF\xFE\0\0", 4}, encoding_remedy},
    {"UTF-32", "", {"\0\0\xFE\xFF", 4}, encoding_remedy},
    {"UTF-16", "", "\xFF\xFE", encoding_remedy},
    {"UTF-16", "", "\xFE\xFF", encoding_remedy},
    {"Git LFS pointer", "", "version https://git-lfs", "Run `git lfs pull` to get the data"},
});

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

bool is_json_extension(std::string_view extension) {
  return extension == ".json" || extension == ".jsonl" || extension == ".ndjson";
}

const OtherFormat* other_format(auto matches) {
  const auto found = std::ranges::find_if(other_formats, matches);
  return found == other_formats.end() ? nullptr : &*found;
}

const OtherFormat* other_format_named(std::string_view extension) {
  return other_format([&](const OtherFormat& format) { return !extension.empty() && format.extension == extension; });
}

InputError unsupported(const Place& place, const OtherFormat& format) {
  return {place, fmt::format("{} files are not supported", format.name), format.remedy};
}

// Prose may open with a bracket too, but not with an object's first key.
bool opens_like_json(std::string_view head) {
  std::string marks(without_bom(head));
  std::erase_if(marks, [](unsigned char character) { return std::isspace(character) != 0; });
  return marks.starts_with("{\"") || marks.starts_with("[{\"");
}

FileKind kind_of(const fs::path& path, std::optional<FileKind> stated) {
  const RandomAccessFile file(path);
  std::string head(std::min<uint64_t>(file.size(), 4096), '\0');
  file.read(0, head.data(), head.size());
  const std::string extension = lower_case(path.extension().string());
  const bool is_json = opens_like_json(head);
  const OtherFormat* other =
      other_format([&](const OtherFormat& format) { return !format.magic.empty() && head.starts_with(format.magic); });
  if (!stated && !is_json && other_format_named(extension) != nullptr) other = other_format_named(extension);
  if (other != nullptr) throw unsupported({path.string(), other->remedy == encoding_remedy ? 1 : 0}, *other);
  if (head.substr(0, 16).find('\0') != std::string::npos) {
    throw InputError({path.string(), 1}, "the file is binary, or text in UTF-16", encoding_remedy);
  }
  return stated.value_or(is_json || is_json_extension(extension) ? FileKind::json : FileKind::text);
}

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

InputError not_found(const fs::path& path, const Place& place, bool may_be_hub_id) {
  const std::string name = path.filename().string();
  const std::string nearest = nearest_name(name, names_in(path.parent_path()));
  const std::string problem = fmt::format("no file matches {:?}", path.string());
  if (!nearest.empty() && nearest != name && edit_distance(lower_case(name), lower_case(nearest)) <= 2) {
    return {place, problem, fmt::format("Did you mean {:?}?", (path.parent_path() / nearest).string())};
  }
  if (may_be_hub_id) {
    return {place, problem + ", and datasets on the Hugging Face Hub are not supported",
            "Save the data as JSON Lines, and give that file's path"};
  }
  return {place, problem, "Check the path; relative paths start at the working folder"};
}

bool looks_like_hub_id(const std::string& path) {
  const std::string extension = lower_case(fs::path(path).extension().string());
  return !path.starts_with('.') && !path.starts_with('/') && std::ranges::count(path, '/') <= 1 &&
         !is_json_extension(extension) && extension != ".txt" && other_format_named(extension) == nullptr;
}

// The files that `pattern` names inside `folder`, by name.
std::vector<fs::path> expand(const fs::path& folder, const std::string& pattern, const Place& place) {
  std::error_code ignored;
  if (fs::exists(folder / pattern, ignored)) return {folder / pattern};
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
  if (paths.empty()) throw not_found(folder / pattern, place, folder.empty() && looks_like_hub_id(pattern));
  std::ranges::sort(paths);
  return paths;
}

bool names_held_out_split(const fs::path& path) {
  std::string words = " " + lower_case(path.stem().string()) + " ";
  std::ranges::replace_if(words, [](unsigned char character) { return std::isalpha(character) == 0; }, ' ');
  return std::ranges::any_of(std::array{" test ", " val ", " valid ", " validation ", " dev ", " eval "},
                             [&](const char* word) { return words.find(word) != std::string::npos; });
}

std::vector<fs::path> whole_folder(const DatasetConfig& dataset) {
  std::vector<fs::path> paths;
  for (const std::string& name : names_in(dataset.path)) {
    const std::string extension = lower_case(fs::path(name).extension().string());
    if (is_json_extension(extension) || extension == ".txt" || other_format_named(extension) != nullptr) {
      paths.push_back(fs::path(dataset.path) / name);
    }
  }
  constexpr std::string_view remedy = "Name the files to read in `data_files`";
  if (paths.empty()) {
    throw InputError(dataset.place, fmt::format("the folder {:?} has no .jsonl, .json or .txt file", dataset.path),
                     remedy);
  }
  const auto held_out = std::ranges::find_if(paths, names_held_out_split);
  if (held_out != paths.end() && !std::ranges::all_of(paths, names_held_out_split)) {
    throw InputError(dataset.place,
                     fmt::format("the folder {:?} mixes {:?} with files that look like training data", dataset.path,
                                 held_out->filename().string()),
                     remedy);
  }
  return paths;
}

// `path: json` and `path: text` name the kind of `data_files`, as in the `datasets` library.
std::optional<FileKind> kind_named_by_path(const DatasetConfig& dataset) {
  if (std::error_code ignored; fs::exists(dataset.path, ignored)) return std::nullopt;
  if (const OtherFormat* other = other_format_named("." + dataset.path)) throw unsupported(dataset.place, *other);
  if (dataset.path != "json" && dataset.path != "text") return std::nullopt;
  if (dataset.data_files.empty()) {
    throw InputError(dataset.place, fmt::format("`path: {}` names no files", dataset.path), "Add `data_files`");
  }
  return dataset.path == "json" ? FileKind::json : FileKind::text;
}

std::vector<fs::path> find_paths(const DatasetConfig& dataset, bool path_names_kind) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(dataset.path, ignored);
  if (dataset.data_files.empty()) return is_folder ? whole_folder(dataset) : expand({}, dataset.path, dataset.place);
  if (!is_folder && !path_names_kind) {
    if (!fs::exists(dataset.path, ignored)) {
      throw not_found(dataset.path, dataset.place, looks_like_hub_id(dataset.path));
    }
    throw InputError(dataset.place, "`path` is a file, and `data_files` names more",
                     "Remove `data_files`, or set `path` to their folder");
  }
  std::vector<fs::path> paths;
  for (const std::string& pattern : dataset.data_files) {
    // Axolotl's configs also give a folder together with paths from the working folder.
    const bool inside = is_folder && (fs::exists(fs::path(dataset.path) / pattern, ignored) ||
                                      !fs::path(pattern).lexically_normal().string().starts_with(
                                          (fs::path(dataset.path) / "").lexically_normal().string()));
    for (fs::path& path : expand(inside ? dataset.path : "", pattern, dataset.place)) paths.push_back(std::move(path));
  }
  return paths;
}

}  // namespace

std::vector<DataFile> find_data_files(const DatasetConfig& dataset) {
  if (dataset.path.find("://") != std::string::npos) {
    throw InputError(dataset.place, "data at a URL is not supported", "Download the file, and give its path");
  }
  std::optional<FileKind> stated = kind_named_by_path(dataset);
  const std::vector<fs::path> paths = find_paths(dataset, stated.has_value());
  if (dataset.ds_type != DatasetFileType::automatic) {
    stated = dataset.ds_type == DatasetFileType::json ? FileKind::json : FileKind::text;
  }
  std::vector<DataFile> files;
  for (const fs::path& path : paths) {
    // Data is read twice, for the cache's key and for its records, which a pipe does not allow.
    if (std::error_code ignored; !fs::is_regular_file(path, ignored)) {
      throw InputError(dataset.place, fmt::format("{:?} is not a regular file", path.string()),
                       "Name files, not pipes or folders within folders");
    }
    files.push_back({path, kind_of(path, stated)});
  }
  return files;
}

}  // namespace drover
