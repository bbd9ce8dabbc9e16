#include "base/mapped_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

namespace drover {

MappedFile::MappedFile(const fs::path& path) : path_(path), descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status{};
  void* address = MAP_FAILED;
  if (descriptor_ >= 0 && ::fstat(descriptor_, &status) == 0) {
    size_ = status.st_size;
    address = size_ > 0 ? ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, descriptor_, 0) : nullptr;
  }
  const int cause = errno;
  if (address == MAP_FAILED) {
    if (descriptor_ >= 0) ::close(descriptor_);
    throw InputError({path.string()}, fmt::format("cannot be mapped ({})", std::strerror(cause)),
                     "Check the path and its permissions");
  }
  data_ = static_cast<char*>(address);
  // Otherwise one read may make 2 MiB resident.
  if (data_ != nullptr) ::madvise(data_, size_, MADV_NOHUGEPAGE);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) ::munmap(data_, size_);
  ::close(descriptor_);
}

void MappedFile::note_use(uint64_t offset, uint64_t bytes) const {
  if (struct stat status{}; ::fstat(descriptor_, &status) == 0 && std::cmp_less(status.st_size, size_))
    throw RunError(fmt::format("{}: was cut short while it was in use. Run the same command again.", path_.string()));
  constexpr uint64_t block = 1 << 16;  // A page fault maps this much around it.
  const uint64_t first = offset / block, last = (offset + bytes) / block;
  const uint64_t fresh = last - first + (first == last_block_ ? 0 : 1);
  last_block_ = last;
  blocks_used_ += fresh;
  if (blocks_used_ * block <= most_resident) return;
  ::madvise(data_, size_, MADV_DONTNEED);
  blocks_used_ = fresh;
}

}  // namespace drover
