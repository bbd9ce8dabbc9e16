#include "base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <random>
#include <utility>

#include "base/stop_signals.h"

namespace drover {
namespace {

InputError unreadable(const fs::path& path, int code) {
  return {{path.string()},
          fmt::format("cannot be read ({})", std::strerror(code)),
          "Check the path and its permissions; relative paths start at the working folder"};
}

}  // namespace

RunError unwritable(const fs::path& path, int cause) {
  return RunError(fmt::format("{}: cannot be written ({}). Check the folder's permissions and free space.",
                              path.string(), std::strerror(cause)));
}

void make_folders(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) throw unwritable(folder, failure.value());
}

std::string read_file(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw unreadable(path, errno);
  // Read to the end and ignore the size, which a pipe does not have.
  std::string content;
  char block[1 << 16];
  ssize_t count = 0;
  while ((count = ::read(descriptor, block, sizeof block)) != 0) {
    if (count > 0) {
      content.append(block, count);
    } else if (errno != EINTR) {
      break;
    }
  }
  const int code = errno;
  ::close(descriptor);
  if (count < 0) throw unreadable(path, code);
  return content;
}

std::string_view without_bom(std::string_view text) { return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text; }

std::string with_home_expanded(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

fs::path user_cache_dir() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache != 0) return cache;
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr && *home != 0 ? home : ".") / ".cache";
}

bool stays_inside_folder(std::string_view name) {
  const fs::path path(name);
  return !name.empty() && name.find('\0') == std::string_view::npos && path.is_relative() &&
         std::none_of(path.begin(), path.end(), [](const fs::path& part) { return part == ".."; });
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  if (path_.has_parent_path()) make_folders(path_.parent_path());
  temporary_ = fmt::format("{}.{:08x}.partial", path_.string(), std::random_device()());
  descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw unwritable(path_, errno);
  remove_on_stop(temporary_.c_str());
}

AtomicFile::~AtomicFile() {
  spare_on_stop(temporary_.c_str());
  if (descriptor_ < 0) return;
  ::close(descriptor_);
  ::unlink(temporary_.c_str());
}

void AtomicFile::write(const void* data, size_t size) {
  const char* next = static_cast<const char*>(data);
  while (size > 0) {
    const ssize_t count = ::write(descriptor_, next, size);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw unwritable(path_, errno);
    next += count;
    size -= count;
  }
}

void AtomicFile::commit() {
  if (::fsync(descriptor_) != 0 || ::rename(temporary_.c_str(), path_.c_str()) != 0) throw unwritable(path_, errno);
  ::close(std::exchange(descriptor_, -1));
}

void write_file(const fs::path& path, std::string_view content) {
  AtomicFile file(path);
  file.write(content);
  file.commit();
}

RandomAccessFile::RandomAccessFile(fs::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status{};
  if (descriptor_ < 0 || ::fstat(descriptor_, &status) != 0) throw unreadable(path_, errno);
  size_ = status.st_size;
}

RandomAccessFile::~RandomAccessFile() { ::close(descriptor_); }

void RandomAccessFile::read(uint64_t offset, void* data, size_t size) const {
  char* next = static_cast<char*>(data);
  while (size > 0) {
    const ssize_t count = ::pread(descriptor_, next, size, static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw unreadable(path_, errno);
    if (count == 0) throw InputError({path_.string()}, "ends too early", "Download or copy the file again");
    next += count;
    offset += count;
    size -= count;
  }
}

void RandomAccessFile::for_each_block(const std::function<void(std::string_view)>& visit) const {
  std::string block;
  for (uint64_t offset = 0; offset < size_; offset += block.size()) {
    block.resize(std::min<uint64_t>(size_ - offset, 1 << 20));
    read(offset, block.data(), block.size());
    visit(block);
  }
}

}  // namespace drover
