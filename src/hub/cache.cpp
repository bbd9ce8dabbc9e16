// The cache's files and locks.
#include "hub/cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <random>

#include "base/error.h"
#include "base/log.h"

namespace drover::hub {
namespace {

RunError unwritable(const fs::path& path, int code) {
  return RunError(fmt::format("{}: cannot be written ({}). Make room there, or set HF_HUB_CACHE to another folder.",
                              path.string(), std::strerror(code)));
}

std::string folder_name(std::string repository, RepositoryKind kind) {
  if (const size_t slash = repository.find('/'); slash != std::string::npos) repository.replace(slash, 1, "--");
  return (kind == RepositoryKind::model ? "models--" : "datasets--") + repository;
}

fs::path unique_name(const fs::path& path) {
  return fmt::format("{}.{:08x}.incomplete", path.string(), std::random_device()());
}

void create_parent(const fs::path& path) {
  std::error_code failure;
  fs::create_directories(path.parent_path(), failure);
  if (failure) throw unwritable(path.parent_path(), failure.value());
}

int open_for_appending(const fs::path& path) {
  create_parent(path);
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor < 0) throw unwritable(path, errno);
  return descriptor;
}

// False on a file system without locks.
bool take_lock(int descriptor, const std::string& label) {
  if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) return false;
  log_info(fmt::format("Waiting for another process that is downloading {}", label));
  while (::flock(descriptor, LOCK_EX) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

}  // namespace

bool is_hex(std::string_view text, size_t length) {
  return text.size() == length && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Cache::Cache(const fs::path& root, const std::string& repository, RepositoryKind kind)
    : folder_(root / folder_name(repository, kind)), locks_(root / ".locks" / folder_name(repository, kind)) {}

std::optional<std::string> Cache::commit_of(const std::string& revision) const {
  std::string commit = revision;
  if (!is_commit(commit)) std::ifstream(folder_ / "refs" / revision) >> commit;
  std::error_code absent;
  if (is_commit(commit) && fs::is_directory(snapshot(commit), absent)) return commit;
  return std::nullopt;
}

void Cache::set_commit(const std::string& revision, const std::string& commit) const {
  if (revision == commit || commit_of(revision) == commit) return;
  // Written outside refs/, where the Python client would take a leftover for a ref.
  const fs::path ref = folder_ / "refs" / revision, temporary = unique_name(blob(commit));
  std::error_code failure;
  fs::create_directories(ref.parent_path(), failure);
  fs::create_directories(temporary.parent_path(), failure);
  if (std::ofstream(temporary) << commit << std::flush) fs::rename(temporary, ref, failure);
  fs::remove(temporary, failure);
}

void Cache::create_snapshot(const std::string& commit) const { create_parent(snapshot(commit) / ""); }

bool Cache::holds(const std::string& commit, const std::string& name) const {
  std::error_code absent;
  return fs::is_regular_file(snapshot(commit) / name, absent);
}

void Cache::link(const std::string& commit, const std::string& name, const std::string& etag) const {
  const fs::path path = snapshot(commit) / name, temporary = unique_name(blob(etag));
  create_parent(path);
  std::error_code failure;
  fs::create_symlink(blob(etag).lexically_normal().lexically_relative(path.parent_path().lexically_normal()), temporary,
                     failure);
  if (failure) fs::copy_file(blob(etag), temporary, failure);  // Some file systems have no links.
  if (!failure) fs::rename(temporary, path, failure);
  if (!failure) return;
  ::unlink(temporary.c_str());
  throw unwritable(path, failure.value());
}

bool Cache::is_marked_missing(const std::string& commit, const std::string& name) const {
  std::error_code absent;
  return fs::is_regular_file(folder_ / ".no_exist" / commit / name, absent);
}

void Cache::mark_missing(const std::string& commit, const std::string& name) const {
  const fs::path marker = folder_ / ".no_exist" / commit / name;
  std::error_code failure;
  fs::create_directories(marker.parent_path(), failure);
  std::ofstream(marker).close();
}

PartialBlob::Descriptor::~Descriptor() {
  if (number >= 0) ::close(number);
}

PartialBlob::PartialBlob(const Cache& cache, const std::string& etag, const std::string& label)
    : blob_(cache.blob(etag)) {
  lock_.number = open_for_appending(cache.lock(etag));
  is_locked_ = take_lock(lock_.number, label);
  // Only the lock makes it safe to use a name that a later process can find.
  path_ = is_locked_ ? fs::path(blob_.string() + ".incomplete") : unique_name(blob_);
  file_.number = open_for_appending(path_);
  size_ = ::lseek(file_.number, 0, SEEK_END);
}

PartialBlob::~PartialBlob() {
  if (size_ == 0 || !is_locked_) ::unlink(path_.c_str());
}

void PartialBlob::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_.number, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw unwritable(path_, errno);
    bytes.remove_prefix(count);
    size_ += count;
  }
}

void PartialBlob::clear() {
  if (::ftruncate(file_.number, 0) != 0) throw unwritable(path_, errno);
  size_ = 0;
}

void PartialBlob::finish() {
  if (::fsync(file_.number) != 0 || ::rename(path_.c_str(), blob_.c_str()) != 0) throw unwritable(blob_, errno);
}

}  // namespace drover::hub
