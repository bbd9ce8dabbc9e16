#include "data/files/data_file.h"

#include <algorithm>
#include <array>

#include "base/digest.h"
#include "config/value.h"

namespace drover::data {

std::string DataFile::content_key() const { return download ? hash : Digest().add_file(name).hex(); }

std::string DataFile::quick_key() const {
  if (download) return hash;
  const RandomAccessFile file(name);
  Digest digest;
  digest.add_field(std::to_string(file.size()));
  std::string end(std::min<uint64_t>(file.size(), 1 << 16), '\0');
  for (const uint64_t offset : {uint64_t{0}, file.size() - end.size()}) {
    file.read(offset, end.data(), end.size());
    digest.add(end);
  }
  return digest.hex();
}

std::optional<config::DatasetFileType> type_by_extension(const fs::path& name) {
  using enum config::DatasetFileType;
  constexpr auto types = std::to_array<std::pair<std::string_view, config::DatasetFileType>>({
      {".json", json},
      {".jsonl", json},
      {".ndjson", json},
      {".txt", text},
      {".csv", csv},
      {".tsv", tsv},
      {".tab", tsv},
      {".parquet", parquet},
      {".pq", parquet},
      {".arrow", arrow},
      {".feather", arrow},
      {".xlsx", automatic},
      {".xls", automatic},
      {".bz2", automatic},
      {".xz", automatic},
      {".zip", automatic},
      {".tar", automatic},
  });
  const std::string extension = config::lower_case(name.extension().string());
  if (extension == ".gz" || extension == ".zst" || extension == ".zstd") {
    return type_by_extension(name.stem()).value_or(automatic);
  }
  const auto* found = std::ranges::find(types, extension, &decltype(types)::value_type::first);
  return found != types.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace drover::data
