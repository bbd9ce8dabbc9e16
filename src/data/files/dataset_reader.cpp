#include "data/files/dataset_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/random.h"

namespace drover::data {
namespace {

constexpr int64_t endless = std::numeric_limits<int64_t>::max();

bool is_sliced(const DatasetPart& part) { return part.slice.from || part.slice.to; }

std::pair<int64_t, int64_t> bounds_of(const DatasetPart& part, const config::DatasetConfig& dataset) {
  const config::SplitPart& slice = part.slice;
  int64_t count = 0;
  for (const DataFile& file : part.files) count += slice.needs_count() ? open_records(file, dataset)->pass(endless) : 0;
  return {slice.from ? slice.from->index(count) : 0, slice.to ? slice.to->index(count) : endless};
}

}  // namespace

DatasetReader::DatasetReader(const config::DatasetConfig& dataset, const std::vector<DatasetPart>& parts)
    : dataset_(dataset), parts_(parts), bounds_(parts.size()) {}

void DatasetReader::shuffle_files(uint64_t seed, uint64_t pass) {
  if (parts_.size() > 1 || is_sliced(parts_.front()) || dataset_.skip > 0 || dataset_.max_samples) return;
  order_ = RandomStream(seed, "file order", {pass}).permutation(std::ssize(parts_.front().files));
}

void DatasetReader::jump(const DatasetPosition& position, const std::vector<std::string>& mended) {
  at_ = position;
  mended_ = mended;
}

const DataFile& DatasetReader::current_file() const {
  return parts_[at_.part].files[order_.empty() ? at_.file : order_[at_.file]];
}

// False when the part has no file left.
bool DatasetReader::open_file() {
  if (reader_) return true;
  if (at_.file >= std::ssize(parts_[at_.part].files)) return false;
  reader_ = open_records(current_file(), dataset_);
  if (at_.file_records > 0 && is_among(current_file().name, mended_)) {
    reader_->pass(at_.file_records);
  } else if (at_.file_records > 0) {
    reader_->jump(at_.in_file);
  }
  return true;
}

void DatasetReader::close_file() {
  reader_.reset();
  ++at_.file;
  at_.in_file = {};
  at_.file_records = 0;
}

int64_t DatasetReader::pass_in_part(int64_t count) {
  int64_t passed = 0;
  while (passed < count && open_file()) {
    const int64_t records = reader_->pass(count - passed);
    passed += records;
    at_.file_records += records;
    at_.in_file = reader_->position();
    if (passed < count) close_file();
  }
  at_.part_records += passed;
  return passed;
}

// Moves on to where the next record that is wanted would be. False if there is none.
bool DatasetReader::reach_slice() {
  for (; at_.part < std::ssize(parts_); at_ = {.part = at_.part + 1, .records = at_.records}) {
    if (!bounds_[at_.part]) bounds_[at_.part] = bounds_of(parts_[at_.part], dataset_);
    const auto [from, to] = *bounds_[at_.part];
    pass_in_part(from - at_.part_records);
    at_.records += pass_in_part(std::min(dataset_.skip - at_.records, to - at_.part_records));
    if (at_.part_records < to && open_file()) return true;
    reader_.reset();
  }
  return false;
}

std::optional<Record> DatasetReader::next() {
  while (at_.records - dataset_.skip < dataset_.max_samples.value_or(endless) && reach_slice()) {
    if (std::optional<Record> record = reader_->next()) {
      at_.in_file = reader_->position();
      for (int64_t* count : {&at_.file_records, &at_.part_records, &at_.records}) ++*count;
      return record;
    }
    close_file();
  }
  return std::nullopt;
}

double DatasetReader::share_read() const {
  if (at_.part >= std::ssize(parts_)) return 1;
  const auto files = static_cast<double>(parts_[at_.part].files.size());
  double in_part = (static_cast<double>(at_.file) + (reader_ ? reader_->share_read() : 0)) / files;
  if (const auto& bounds = bounds_[at_.part]; bounds && bounds->second != endless && bounds->second > bounds->first) {
    in_part =
        static_cast<double>(at_.part_records - bounds->first) / static_cast<double>(bounds->second - bounds->first);
  }
  const double of_most =
      static_cast<double>(at_.records - dataset_.skip) / static_cast<double>(dataset_.max_samples.value_or(endless));
  return std::max(of_most, (static_cast<double>(at_.part) + in_part) / static_cast<double>(parts_.size()));
}

Record first_record(const config::DatasetConfig& dataset, std::vector<DatasetPart> parts) {
  for (DatasetPart& part : parts) {
    if (part.slice.needs_count()) part.slice = {};
  }
  std::optional<Record> first = DatasetReader(dataset, parts).next();
  if (!first) throw no_records(dataset, parts);
  return std::move(*first);
}

InputError no_records(const config::DatasetConfig& dataset, const std::vector<DatasetPart>& parts) {
  if (dataset.skip == 0 && std::ranges::none_of(parts, is_sliced)) {
    return {{describe_files(parts)}, "holds no records", "Add data, or remove the dataset from the config"};
  }
  return {dataset.place,
          fmt::format("`{}` leaves no record of {}", dataset.skip > 0 ? "skip" : "split", describe_files(parts)),
          fmt::format("{} it; a text file counts as one record", dataset.skip > 0 ? "Lower" : "Widen")};
}

bool is_among(const std::string& file, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    std::error_code missing;
    return name == file || fs::equivalent(name, file, missing);
  });
}

}  // namespace drover::data
