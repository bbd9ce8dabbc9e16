#include "data/files/file_watch.h"

#include <fmt/format.h>
#include <sys/stat.h>

namespace drover::data {
namespace {

std::string stamp_of(const std::string& file) {
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) return "";
  return fmt::format("{} {} {} {}", status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

}  // namespace

FileWatch::FileWatch(const std::vector<DatasetPart>& parts) {
  for (const DataFile& file : all_files(parts)) {
    if (!file.download) stamps_.emplace_back(file.name, stamp_of(file.name));
  }
}

void FileWatch::around(const std::function<void()>& read) const {
  try {
    read();
  } catch (const InputError&) {
    check();
    throw;
  }
  check();
}

void FileWatch::check() const {
  for (const auto& [file, stamp] : stamps_) {
    if (stamp_of(file) != stamp)
      throw InputError({file}, "changed while it was being read", "Start again once it has been written");
  }
}

}  // namespace drover::data
