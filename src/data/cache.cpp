// A cache file is each sample's ids, labels, record and images, then their entries, the tally's numbers, its unread
// fields and the images' files in CBOR, a Footer, and the SHA-256 of its own name and all of that. Numbers are in the
// machine's byte order.
#include "data/cache.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "base/digest.h"
#include "base/json.h"
#include "base/log.h"
#include "data/sample_store.h"

namespace drover::data {
namespace {

// Raise it whenever the layout changes, or the same inputs would give other samples.
constexpr int cache_version = 8;
constexpr uint64_t checksum_size = 64;
constexpr uint64_t block_size = 1 << 20;

struct Footer {
  uint64_t tokens = 0;
  uint64_t samples = 0;
  uint64_t tally_numbers = 0;
  uint64_t list_bytes = 0;
};

// Apart from the failures of reading the data, which no second try would mend.
struct WriteFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Writer {
 public:
  explicit Writer(const fs::path& path) {
    guarded([&] { file_.emplace(path); });
    checksum_.add_field(path.filename().string());
  }

  template <typename Value>
  void add(std::span<const Value> values) {
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    for (size_t first = 0; first < bytes.size(); first += block_size) {
      block_ += bytes.substr(first, block_size);
      if (block_.size() >= block_size) flush();
    }
  }

  void commit() {
    flush();
    guarded([&] {
      file_->write(checksum_.hex());
      file_->commit();
    });
  }

 private:
  static void guarded(const auto& write) {
    try {
      write();
    } catch (const RunError& error) {
      throw WriteFailure(error.what());
    }
  }

  void flush() {
    checksum_.add(block_);
    guarded([&] { file_->write(block_); });
    block_.clear();
  }

  std::optional<AtomicFile> file_;
  Digest checksum_;
  std::string block_;
};

template <typename Value>
std::vector<Value> read_values(const RandomAccessFile& file, uint64_t offset, uint64_t count) {
  std::vector<Value> values(count);
  file.read(offset, values.data(), count * sizeof(Value));
  return values;
}

bool is_intact(const RandomAccessFile& file) {
  if (file.size() < sizeof(Footer) + checksum_size) return false;
  const uint64_t end = file.size() - checksum_size;
  Digest checksum;
  checksum.add_field(file.path().filename().string());
  for (uint64_t offset = 0; offset < end; offset += block_size) {
    const std::vector<char> block = read_values<char>(file, offset, std::min(block_size, end - offset));
    checksum.add({block.data(), block.size()});
  }
  return std::ranges::equal(checksum.hex(), read_values<char>(file, end, checksum_size));
}

// A killed process cannot remove what it was writing. A newer file may be that of one that still runs.
void remove_abandoned_entries(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".partial") && name.find(".samples.") != std::string::npos &&
        entry.last_write_time(ignored) < fs::file_time_type::clock::now() - std::chrono::hours(24))
      fs::remove(entry, ignored);
  }
}

}  // namespace

fs::path prepared_data_folder(const config::DataConfig& config) {
  return config.dataset_prepared_path ? fs::path(*config.dataset_prepared_path)
                                      : user_cache_dir() / "drover" / "prepared";
}

CacheEntry::CacheEntry(const config::Config& config, std::string_view key, const std::vector<DataFile>& files)
    : path_(prepared_data_folder(config)) {
  path_ /= fmt::format("{}.v{}.samples", key, cache_version);
  for (const DataFile& file : files) files_.push_back(file.name);
}

std::optional<Dataset> CacheEntry::load() const {
  if (std::error_code ignored; !fs::is_regular_file(path_, ignored)) return std::nullopt;
  try {
    if (std::optional<Dataset> dataset = read(/*is_trusted=*/false)) return dataset;
    log_warning(fmt::format("{} is damaged, so the data is tokenized again", path_.string()));
  } catch (const InputError& error) {
    log_warning(fmt::format("the cache is not used: {}", error.what()));
  }
  return std::nullopt;
}

Dataset CacheEntry::build(const Maker& make) const {
  remove_abandoned_entries(path_.parent_path());
  std::string failure;
  try {
    write(make);
  } catch (const WriteFailure& error) {
    failure = error.what();
  }
  try {
    if (failure.empty()) return read(/*is_trusted=*/true).value();
  } catch (const InputError& error) {
    failure = error.what();
  }
  log_warning(
      fmt::format("the data is not cached, and stays in memory: {} `dataset_prepared_path` sets the folder.", failure));
  SampleSet samples;
  Dataset dataset = make([&](const Sample& sample) { samples.add(sample); });
  dataset.samples = std::move(samples);
  return dataset;
}

std::optional<Dataset> CacheEntry::read(bool is_trusted) const {
  const RandomAccessFile file(path_);
  if (!is_trusted && !is_intact(file)) return std::nullopt;
  const Footer footer = read_values<Footer>(file, file.size() - checksum_size - sizeof(Footer), 1).front();
  const uint64_t entries_start = footer.tokens * sizeof(TokenId);
  Dataset dataset{SampleSet(std::make_shared<SampleStore>(
      std::make_unique<MappedFile>(path_), read_values<SampleEntry>(file, entries_start, footer.samples), files_))};
  const uint64_t tally_start = entries_start + footer.samples * sizeof(SampleEntry);
  const auto numbers = read_values<int64_t>(file, tally_start, footer.tally_numbers);
  auto number = numbers.begin();
  for (Tally::Entry& entry : dataset.tally.entries) {
    entry.count = *number++;
    entry.first_places.resize(*number++);
    for (Place& place : entry.first_places) place = {files_.at(*number++), *number++};
  }
  const Json lists =
      Json::from_cbor(read_values<char>(file, tally_start + numbers.size() * sizeof(int64_t), footer.list_bytes));
  for (const Json& row : lists[0])
    dataset.tally.unread_fields[row[0]] = {row[1], {files_.at(row[2]), row[3]}, row[4], row[5]};
  for (const Json& row : lists[1]) dataset.image_files.push_back({row[0], files_.at(row[1]), row[2], row[3]});
  return dataset;
}

void CacheEntry::write(const Maker& make) const {
  std::map<std::string_view, int32_t> positions;
  for (int32_t index = 0; index < std::ssize(files_); ++index) positions.emplace(files_[index], index);
  Writer out(path_);
  std::vector<SampleEntry> entries;
  int64_t tokens = 0;
  const Dataset made = make([&](const Sample& sample) {
    entries.push_back(entry_for(sample, tokens, positions.at(sample.place.file)));
    out.add(sample.ids);
    out.add(sample.labels);
    const std::vector<TokenId> record = stored_record(sample);
    out.add<TokenId>(record);
    tokens += 2 * std::ssize(sample.ids) + std::ssize(record);
  });
  const Tally& tally = made.tally;
  std::vector<int64_t> numbers;
  for (const Tally::Entry& entry : tally.entries) {
    numbers.insert(numbers.end(), {entry.count, std::ssize(entry.first_places)});
    for (const Place& place : entry.first_places) numbers.insert(numbers.end(), {positions.at(place.file), place.line});
  }
  Json unread = Json::array();
  for (const auto& [name, field] : tally.unread_fields) {
    unread.push_back({name, field.records, positions.at(field.first_place.file), field.first_place.line, field.example,
                      field.is_metadata});
  }
  Json images = Json::array();
  for (const ImageFile& image : made.image_files)
    images.push_back({image.written, positions.at(image.data_file), image.key, image.path});
  std::string lists;
  Json::to_cbor(Json::array({unread, images}), lists);
  const Footer footer{static_cast<uint64_t>(tokens), entries.size(), numbers.size(), lists.size()};
  out.add<SampleEntry>(entries);
  out.add<int64_t>(numbers);
  out.add<char>(lists);
  out.add(std::span(&footer, 1));
  out.commit();
}

}  // namespace drover::data
