#include "train/output_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/disk.h"
#include "base/log.h"

namespace drover::train {
namespace {

// A job that ends removes the file, so a lock on it may be a lock on nothing.
bool is_still_named(int descriptor, const fs::path& path) {
  struct stat held{};
  struct stat named{};
  return ::fstat(descriptor, &held) == 0 && ::stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

// Only a courtesy to whoever is refused.
void sign(int descriptor) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  if (::ftruncate(descriptor, 0) == 0) ::dprintf(descriptor, "process %d on %s", ::getpid(), host.data());
}

std::string signature_in(int descriptor) {
  std::array<char, 300> text{};
  return ::read(descriptor, text.data(), text.size() - 1) > 0 ? fmt::format(" ({})", text.data()) : "";
}

}  // namespace

OutputLock::OutputLock(const fs::path& folder, const Place& place) : path_(folder / ".lock") {
  const fs::path existing = nearest_existing(folder);
  for (fs::path path = fs::absolute(folder); path != existing; path = path.parent_path()) made_.push_back(path);
  do {
    if (descriptor_ >= 0) ::close(descriptor_);
    make_folders(folder);
    descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (descriptor_ < 0) throw unwritable(path_, errno);
    if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) continue;
    if (errno != EWOULDBLOCK) {
      log_warning(fmt::format("{} cannot be locked ({}), so a second job there would go unnoticed", folder.string(),
                              std::strerror(errno)));
      return;
    }
    const std::string holder = signature_in(descriptor_);
    ::close(descriptor_);
    throw InputError(
        place, fmt::format("the output folder {} is locked: it is in use by another job{}", folder.string(), holder),
        "Wait for that job to end, or choose another folder");
  } while (!is_still_named(descriptor_, path_));
  sign(descriptor_);
}

OutputLock::~OutputLock() {
  ::unlink(path_.c_str());
  ::close(descriptor_);
  for (const fs::path& folder : made_) ::rmdir(folder.c_str());
}

}  // namespace drover::train
