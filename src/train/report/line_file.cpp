#include "train/report/line_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/disk.h"
#include "base/log.h"
#include "checkpoint/written_files.h"

namespace drover::train {
namespace {

fs::path offset_file(const fs::path& copy) { return copy.string() + checkpoint::offset_file_ending; }

std::string read_part(const RandomAccessFile& file, uint64_t offset, uint64_t size) {
  std::string text(size, '\0');
  file.read(offset, text.data(), size);
  return text;
}

// A step's line has its time, so only the same run's file has these lines at this place.
bool holds_at(const fs::path& path, uint64_t offset, const std::string& lines) {
  if (std::error_code absent; !fs::is_regular_file(path, absent)) return false;
  const RandomAccessFile file(path);
  return file.size() >= offset + lines.size() && read_part(file, offset, lines.size()) == lines;
}

}  // namespace

int64_t line_bytes_in_checkpoint(int64_t checkpoint_bytes) {
  return std::clamp<int64_t>(checkpoint_bytes / 50, 16 << 10, 16 << 20);
}

LineFile::LineFile(fs::path path, const std::optional<fs::path>& earlier) : path_(std::move(path)) {
  if (earlier) restore(*earlier);
  stream_.open(path_, earlier ? std::ios::app : std::ios::trunc);
  check();
}

void LineFile::restore(const fs::path& checkpoint) const {
  const fs::path name = path_.filename(), copy = checkpoint / name;
  if (!fs::exists(offset_file(copy))) return copy_file_whole(copy, path_);
  const uint64_t offset = std::stoull(read_file(offset_file(copy)));
  const std::string last_lines = read_file(copy);
  for (const fs::path& whole : {checkpoint / ".." / name, checkpoint / ".." / checkpoint::earlier_name(name), path_}) {
    if (!holds_at(whole, offset, last_lines)) continue;
    AtomicFile restored(path_);
    uint64_t bytes_left = offset + last_lines.size();
    RandomAccessFile(whole).for_each_block([&](std::string_view block) {
      block = block.substr(0, bytes_left);
      restored.write(block);
      bytes_left -= block.size();
    });
    return restored.commit();
  }
  log_warning(
      fmt::format("{} starts with the last lines before the checkpoint, since the run's whole {} is not beside {}",
                  path_.string(), name.string(), checkpoint.string()));
  write_file(path_, last_lines);
}

void LineFile::copy_to(const fs::path& folder, int64_t most_bytes) const {
  const fs::path copy = folder / path_.filename();
  // A file that someone removed is no reason to lose the checkpoint.
  if (!fs::exists(path_)) return write_file(copy, "");
  const RandomAccessFile file(path_);
  if (std::cmp_less_equal(file.size(), most_bytes)) return copy_file_whole(path_, copy);
  std::string end = read_part(file, file.size() - most_bytes, most_bytes);
  end.erase(0, end.find('\n') + 1);
  write_file(copy, end);
  write_file(offset_file(copy), fmt::format("{}\n", file.size() - end.size()));
}

void LineFile::add(const std::string& line) {
  stream_ << line + "\n" << std::flush;
  check();
}

void LineFile::check() const {
  if (!stream_) throw unwritable(path_, errno);
}

}  // namespace drover::train
