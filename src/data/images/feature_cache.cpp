#include "data/images/feature_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <memory>

#include "base/disk.h"
#include "base/log.h"

namespace drover::data {
namespace {

constexpr std::string_view folder_prefix = "image-features-";

void remove_if_unused(const fs::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  if (std::error_code ignored; ::flock(descriptor, LOCK_EX | LOCK_NB) == 0) fs::remove_all(folder, ignored);
  ::close(descriptor);
}

}  // namespace

FeatureCache::FeatureCache(Options options)
    : folder_(options.parent / (std::string(folder_prefix) + options.run)), wanted_(std::move(options.wanted)) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(options.parent, ignored)) {
    if (entry.path().filename().string().starts_with(folder_prefix) && entry.path() != folder_) remove_if_unused(entry);
  }
  least_free_bytes_ = disk_of(folder_).free_bytes / 2 + options.reserved_bytes / 2;
  fs::create_directories(folder_, ignored);
  lock_ = ::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  ::flock(lock_, LOCK_SH);
}

FeatureCache::~FeatureCache() {
  ::close(lock_);
  remove_if_unused(folder_);
}

bool FeatureCache::has(const std::string& key) const {
  std::error_code absent;
  return fs::exists(folder_ / key, absent);
}

bool FeatureCache::read(const std::string& key, std::span<char> features) const {
  return std::ifstream(folder_ / key, std::ios::binary).read(features.data(), std::ssize(features)).good();
}

// A reader that finds the file unfinished gets too few bytes. Only the rank that creates it writes it. So it needs
// neither another name while it is written, nor a sync.
void FeatureCache::write(const std::string& key, std::string_view features) {
  if (disk_of(folder_).free_bytes - std::ssize(features) >= least_free_bytes_) {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen((folder_ / key).c_str(), "wbxe"),
                                                               [](std::FILE* it) { return std::fclose(it); });
    if (file ? std::fwrite(features.data(), features.size(), 1, file.get()) == 1 : errno == EEXIST) return;
  }
  is_full_ = true;
  log_note(
      fmt::format("{} has no room for more images' features, so those are computed each time. `dataset_prepared_path` "
                  "sets the folder",
                  folder_.parent_path().string()));
}

}  // namespace drover::data
