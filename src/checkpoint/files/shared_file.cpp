#include "checkpoint/files/shared_file.h"

#include <fmt/format.h>

namespace drover::checkpoint {

SharedFile::SharedFile(const fs::path& path, WritableFile::Start start, bool is_shared)
    : path_(path), file_(path, start), is_shared_(is_shared) {}

void SharedFile::write(const Extent& extent, const void* data) {
  const std::string_view bytes(static_cast<const char*>(data), extent.runs * extent.run_bytes);
  if (bytes.empty()) return;
  if (is_shared_) {
    constexpr uint64_t page = 1 << 16;  // The largest that a host may have.
    const uint64_t first = extent.offset / page * page;
    const uint64_t last = extent.offset + (extent.runs - 1) * extent.stride + extent.run_bytes - 1;
    file_.lock(first, (last / page + 1) * page - first);
    written_.push_back(extent);
    meant_.add(bytes);
  }
  for (uint64_t run = 0; run < extent.runs; ++run)
    file_.write(extent.offset + run * extent.stride, bytes.data() + run * extent.run_bytes, extent.run_bytes);
  if (is_shared_) file_.unlock();
}

void SharedFile::verify() {
  if (!is_shared_) return;
  const WritableFile reopened(path_, WritableFile::Start::as_it_is);  // NFS then drops the pages that are out of date.
  Digest found;
  std::string bytes;
  for (const Extent& extent : written_) {
    bytes.resize(extent.run_bytes);
    for (uint64_t run = 0; run < extent.runs; ++run) {
      reopened.read(extent.offset + run * extent.stride, bytes.data(), bytes.size());
      found.add(bytes);
    }
  }
  if (found.hex() == meant_.hex()) return;
  throw RunError(fmt::format(
      "{}: does not hold what this rank wrote. Put `output_dir` on a file system whose locks reach all hosts; NFS must "
      "not be mounted with `nolock`.",
      path_.string()));
}

}  // namespace drover::checkpoint
