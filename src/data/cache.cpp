// A cache file is the tally, the samples, and the SHA-256 of its own name and all of that. Numbers are in the
// machine's byte order.
#include "data/cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/digest.h"
#include "base/log.h"

namespace drover {
namespace {

// Raise it whenever the layout changes, or the same inputs would give other samples.
constexpr int cache_version = 1;
constexpr uint64_t checksum_size = 64;
constexpr uint64_t block_size = 1 << 20;

class Writer {
 public:
  explicit Writer(const fs::path& path) : file_(path) { checksum_.add_field(path.filename().string()); }

  void number(int64_t value) { bytes(&value, sizeof value); }
  void tokens(std::span<const TokenId> values) { bytes(values.data(), values.size_bytes()); }

  void commit() {
    flush();
    file_.write(checksum_.hex());
    file_.commit();
  }

 private:
  void bytes(const void* data, size_t size) {
    block_.append(static_cast<const char*>(data), size);
    if (block_.size() >= block_size) flush();
  }

  void flush() {
    checksum_.add(block_);
    file_.write(block_);
    block_.clear();
  }

  AtomicFile file_;
  Digest checksum_;
  std::string block_;
};

class Reader {
 public:
  explicit Reader(const fs::path& path) : file_(path) {}

  bool is_intact() const {
    if (file_.size() < checksum_size) return false;
    const uint64_t end = file_.size() - checksum_size;
    Digest checksum;
    checksum.add_field(file_.path().filename().string());
    for (uint64_t offset = 0; offset < end; offset += block_size) {
      checksum.add(block_at(offset, std::min(block_size, end - offset)));
    }
    return checksum.hex() == block_at(end, checksum_size);
  }

  int64_t number() {
    int64_t value = 0;
    bytes(&value, sizeof value);
    return value;
  }

  std::vector<TokenId> tokens(int64_t count) {
    std::vector<TokenId> values(count);
    bytes(values.data(), std::span(values).size_bytes());
    return values;
  }

 private:
  std::string block_at(uint64_t offset, uint64_t size) const {
    std::string block(size, '\0');
    file_.read(offset, block.data(), size);
    return block;
  }

  void bytes(void* data, uint64_t size) {
    if (offset_ + size > block_start_ + block_.size()) {
      block_start_ = offset_;
      block_ = block_at(offset_, std::max(size, std::min(block_size, file_.size() - offset_)));
    }
    block_.copy(static_cast<char*>(data), size, offset_ - block_start_);
    offset_ += size;
  }

  RandomAccessFile file_;
  std::string block_;
  uint64_t block_start_ = 0;
  uint64_t offset_ = 0;
};

}  // namespace

CacheEntry::CacheEntry(const Config& config, std::string_view key, const std::vector<DataFile>& files)
    : path_(config.dataset_prepared_path ? fs::path(*config.dataset_prepared_path)
                                         : user_cache_dir() / "drover" / "prepared") {
  path_ /= fmt::format("{}.v{}.samples", key, cache_version);
  for (const DataFile& file : files) files_.push_back(file.path.string());
}

std::optional<Dataset> CacheEntry::load() const {
  if (std::error_code ignored; !fs::is_regular_file(path_, ignored)) return std::nullopt;
  try {
    if (std::optional<Dataset> dataset = read()) return dataset;
    log_warning(fmt::format("{} is damaged, so the data is tokenized again", path_.string()));
  } catch (const InputError& error) {
    log_warning(fmt::format("the cache is not used: {}", error.what()));
  }
  return std::nullopt;
}

void CacheEntry::store(const Dataset& dataset) const {
  try {
    write(dataset);
  } catch (const RunError& error) {
    log_warning(fmt::format("the data is not cached: {} `dataset_prepared_path` sets the folder.", error.what()));
  }
}

std::optional<Dataset> CacheEntry::read() const {
  Reader in(path_);
  if (!in.is_intact()) return std::nullopt;
  const auto read_place = [&] { return Place{files_.at(in.number()), in.number()}; };
  Dataset dataset;
  for (Tally::Entry& entry : dataset.tally.entries) {
    entry.count = in.number();
    entry.first_places.resize(in.number());
    std::ranges::generate(entry.first_places, read_place);
  }
  for (int64_t left = in.number(); left > 0; --left) {
    const Place place = read_place();
    dataset.continues.push_back(in.number() != 0);
    const std::vector<TokenId> ids = in.tokens(in.number());
    const std::vector<TokenId> labels = in.tokens(std::ssize(ids));
    dataset.samples.add({ids, labels, place});
  }
  return dataset;
}

void CacheEntry::write(const Dataset& dataset) const {
  std::map<std::string_view, int64_t> positions;
  for (int64_t index = 0; index < std::ssize(files_); ++index) positions.emplace(files_[index], index);
  Writer out(path_);
  const auto write_place = [&](const Place& place) {
    out.number(positions.at(place.file));
    out.number(place.line);
  };
  for (const Tally::Entry& entry : dataset.tally.entries) {
    out.number(entry.count);
    out.number(std::ssize(entry.first_places));
    std::ranges::for_each(entry.first_places, write_place);
  }
  out.number(dataset.samples.size());
  for (int64_t index = 0; index < dataset.samples.size(); ++index) {
    const Sample sample = dataset.samples[index];
    write_place(sample.place);
    out.number(dataset.continues[index] ? 1 : 0);
    out.number(std::ssize(sample.ids));
    out.tokens(sample.ids);
    out.tokens(sample.labels);
  }
  out.commit();
}

}  // namespace drover
