#include "base/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "base/words.h"

namespace drover {
namespace {

constexpr int64_t bar_width = 16;
constexpr double redraw_interval = 0.1;

size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::string label, int64_t total, double line_interval, int64_t already_done)
    : label_(std::move(label)), total_(total), line_interval_(line_interval), already_done_(already_done) {}

Progress::~Progress() {
  if (bar_is_open_) std::fputc('\n', stderr);
}

void Progress::update(int64_t done, std::string_view detail) {
  if (log_is_silent()) return;
  const bool terminal = stderr_is_terminal();
  const double now = clock_.seconds();
  const bool ends_something_shown = done >= total_ && last_shown_ > 0;
  if (!ends_something_shown && now - last_shown_ < (terminal ? redraw_interval : line_interval_)) return;
  last_shown_ = now;

  std::string text(detail);
  if (done > already_done_ && done < total_) {
    const double left = now * static_cast<double>(total_ - done) / static_cast<double>(done - already_done_);
    text += fmt::format("  {} left", format_duration(left));
  }
  if (!terminal) {
    log_info(fmt::format("{} {}", label_, text));
    return;
  }
  const int64_t filled = total_ > 0 ? std::clamp<int64_t>(done * bar_width / total_, 0, bar_width) : 0;
  const std::string line = fmt::format("{} [{:<{}}] {}", label_, std::string(filled, '#'), bar_width, text);
  // A line that wraps could not be redrawn in place.
  fmt::print(stderr, "\r{}\x1b[K", line.substr(0, terminal_columns() - 1));
  bar_is_open_ = true;
}

}  // namespace drover
