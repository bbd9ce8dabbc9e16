#include "base/log.h"

#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>

namespace drover {
namespace {

std::atomic<bool> is_silent = false;

void write_line(std::string_view prefix, std::string_view message, bool even_if_silent = false) {
  if (is_silent && !even_if_silent) return;
  // On a terminal, first wipe whatever progress bar is on the line.
  const std::string line = fmt::format("{}{}{}\n", stderr_is_terminal() ? "\r\x1b[K" : "", prefix, message);
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace

void log_info(std::string_view message) { write_line("", message); }
void log_note(std::string_view message) { write_line("note: ", message); }
void log_warning(std::string_view message) { write_line("warning: ", message); }
void log_error(std::string_view message) { write_line("error: ", message, true); }
void log_own_warning(std::string_view message) { write_line("warning: ", message, true); }

void silence_log() { is_silent = true; }
bool log_is_silent() { return is_silent; }

bool stderr_is_terminal() { return isatty(STDERR_FILENO) == 1; }

}  // namespace drover
