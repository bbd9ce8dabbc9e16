#include "base/disk.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <limits>
#include <utility>

namespace drover {
namespace {

// Calls `move`, which is like pread, until all bytes are through. Returns 0 or the cause.
template <typename Byte, typename Move>
int move_all(const Move& move, int descriptor, Byte* data, size_t size, uint64_t offset) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = move(descriptor, data + done, size - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return count < 0 ? errno : EIO;
    done += count;
  }
  return 0;
}

void set_lock(int descriptor, const fs::path& path, struct flock range) {
  while (::fcntl(descriptor, F_SETLKW, &range) != 0 && errno != ENOLCK && errno != ENOSYS && errno != EOPNOTSUPP) {
    if (errno != EINTR) throw unwritable(path, errno);
  }
}

}  // namespace

WritableFile::WritableFile(fs::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

WritableFile::WritableFile(fs::path path, Start start)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), O_RDWR | O_CLOEXEC | (start == Start::empty ? O_CREAT | O_TRUNC : 0), 0666)) {
  if (descriptor_ < 0) throw unwritable(path_, errno);
}

WritableFile WritableFile::nameless_in(const fs::path& folder) {
  make_folders(folder);
  std::string name = folder / ".scratch-XXXXXX";
  const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) throw unwritable(folder, errno);
  ::unlink(name.c_str());
  return {folder, descriptor};
}

WritableFile::WritableFile(WritableFile&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

WritableFile::~WritableFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void WritableFile::reserve(uint64_t bytes) const {
  if (bytes == 0) return;
  while (::fallocate(descriptor_, 0, 0, static_cast<off_t>(bytes)) != 0) {
    if (errno == EOPNOTSUPP && ::ftruncate(descriptor_, static_cast<off_t>(bytes)) == 0) return;
    if (errno != EINTR) throw unwritable(path_, errno);
  }
}

void WritableFile::write(uint64_t offset, const void* data, size_t size) const {
  const int cause = move_all(::pwrite, descriptor_, static_cast<const char*>(data), size, offset);
  if (cause != 0) throw unwritable(path_, cause);
}

void WritableFile::read(uint64_t offset, void* data, size_t size) const {
  const int cause = move_all(::pread, descriptor_, static_cast<char*>(data), size, offset);
  if (cause == 0) return;
  throw RunError(fmt::format("{}: cannot be read back ({}). Check the disk.", path_.string(), std::strerror(cause)));
}

void WritableFile::sync() const {
  if (::fsync(descriptor_) != 0) throw unwritable(path_, errno);
}

void WritableFile::lock(uint64_t offset, uint64_t bytes) const {
  set_lock(descriptor_, path_, {F_WRLCK, SEEK_SET, static_cast<off_t>(offset), static_cast<off_t>(bytes)});
}

void WritableFile::unlock() const { set_lock(descriptor_, path_, {F_UNLCK, SEEK_SET}); }

void sync_folder(const fs::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) throw unwritable(folder, errno);
  const int cause = ::fsync(descriptor) == 0 ? 0 : errno;
  ::close(descriptor);
  // Some file systems have nothing to sync for a folder.
  if (cause != 0 && cause != EINVAL && cause != ENOTSUP) throw unwritable(folder, cause);
}

void copy_file_whole(const fs::path& from, const fs::path& to) {
  AtomicFile copy(to);
  RandomAccessFile(from).for_each_block([&](std::string_view block) { copy.write(block); });
  copy.commit();
}

fs::path nearest_existing(const fs::path& path) {
  std::error_code absent;
  fs::path existing = fs::absolute(path);
  while (!fs::exists(fs::symlink_status(existing, absent))) existing = existing.parent_path();
  return existing;
}

Disk disk_of(const fs::path& folder) {
  const fs::path existing = nearest_existing(folder);
  struct stat status{};
  struct statfs system{};
  // Some network file systems give no sizes.
  if (::stat(existing.c_str(), &status) != 0 || ::statfs(existing.c_str(), &system) != 0 || system.f_blocks == 0) {
    return {status.st_dev, std::numeric_limits<int64_t>::max()};
  }
  return {status.st_dev, static_cast<int64_t>(system.f_bavail * system.f_frsize), system.f_type == TMPFS_MAGIC};
}

}  // namespace drover
