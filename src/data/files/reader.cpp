// Tells a file's format from its first bytes, its name and the config.
#include "data/files/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "data/files/token_shard.h"

namespace drover::data {
namespace {

constexpr std::string_view unpack_remedy = "Unpack it, or pack each file with gzip or zstd";
constexpr std::string_view excel_remedy = "Unpack an archive, or save a sheet as CSV";

// A kind of file that has no reader.
struct OtherFormat {
  std::string_view name;
  size_t offset;
  std::string_view magic;
  std::string_view remedy;
};

constexpr auto other_formats = std::to_array<OtherFormat>({
    {"bzip2", 4, "1AY&SY", unpack_remedy},
    {"xz", 0, "\xFD\x37zXZ", unpack_remedy},
    {"tar", 257, {"ustar\0", 6}, unpack_remedy},
    {"tar", 257, {"ustar  \0", 8}, unpack_remedy},
    {"zip and Excel", 0, "PK\x03\x04", excel_remedy},
    {"Excel", 0, "\xD0\xCF\x11\xE0", "Save the sheet as CSV"},
    {"Git LFS pointer", 0, "version https://git-lfs", "Run `git lfs pull` to get the data"},
});

std::optional<config::DatasetFileType> table_type(std::string_view head) {
  if (head.starts_with("PAR1\x15")) return config::DatasetFileType::parquet;
  if (head.starts_with({"ARROW1\0\0", 8}) || head.starts_with("\xFF\xFF\xFF\xFF"))
    return config::DatasetFileType::arrow;
  return std::nullopt;
}

void refuse_other_formats(std::string_view head, const std::string& name) {
  for (const OtherFormat& format : other_formats) {
    if (head.size() < format.offset || !head.substr(format.offset).starts_with(format.magic)) continue;
    throw InputError({name}, fmt::format("{} files are not supported", format.name), format.remedy);
  }
  if (table_type(head)) throw InputError({name}, "is a table inside a compressed file", "Unpack it");
  if (opens_like_token_shard(head)) {
    throw InputError({name}, "is a token shard", "List it under `pretraining_dataset`, with `type: tokens`");
  }
  if (head.substr(0, 16).find('\0') != std::string::npos) {
    throw InputError({name, 1}, "the file is binary, or UTF-16 without a byte order mark",
                     "Save it as UTF-8, or convert it with iconv");
  }
}

// Prose may open with a bracket too, but not with an object's first key.
bool opens_like_json(std::string_view head) {
  std::string marks(head);
  std::erase_if(marks, [](unsigned char character) { return std::isspace(character) != 0; });
  return marks.starts_with("{\"") || marks.starts_with("[{\"");
}

}  // namespace

int64_t RecordReader::pass(int64_t count) {
  int64_t passed = 0;
  while (passed < count && next()) ++passed;
  return passed;
}

std::unique_ptr<RecordReader> open_records(const DataFile& file, const config::DatasetConfig& dataset) {
  using enum config::DatasetFileType;
  const fs::path path = file.fetch();
  const RandomAccessFile stored(path);
  std::string magic(std::min<uint64_t>(stored.size(), 8), '\0');
  stored.read(0, magic.data(), magic.size());
  if (const std::optional<config::DatasetFileType> type = table_type(magic))
    return read_table_records(path, file.name, *type);

  constexpr size_t head_dim = 4096;
  TextInput input(path, file.name);
  const std::string_view head = input.peek(head_dim).substr(0, head_dim);
  refuse_other_formats(head, file.name);
  config::DatasetFileType type = file.stated_type;
  if (type == automatic) type = opens_like_json(head) ? json : type_by_extension(file.name).value_or(text);
  if (type == parquet || type == arrow) return read_table_records(path, file.name, type);
  if (type == json) return read_json_records(std::move(input));
  if (type == csv || type == tsv) return read_csv_records(std::move(input), type == csv ? ',' : '\t', dataset);
  return read_text_records(std::move(input), dataset.field);
}

}  // namespace drover::data
