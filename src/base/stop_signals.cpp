#include "base/stop_signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <string_view>

namespace drover {
namespace {

std::atomic<bool> is_deferred = false;
std::atomic<bool> is_alone = false;
std::atomic<bool> was_interrupted = false;
std::atomic<int> pending = 0;
std::array<std::atomic<const char*>, 16> unfinished_files;

void replace_unfinished(const char* from, const char* to) {
  for (std::atomic<const char*>& slot : unfinished_files) {
    if (const char* expected = from; slot.compare_exchange_strong(expected, to)) return;
  }
}

void remove_unfinished() {
  for (const std::atomic<const char*>& slot : unfinished_files) {
    if (const char* path = slot) ::unlink(path);
  }
}

void tidy_and_die(int signal) {
  remove_unfinished();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void on_stop_signal(int signal) {
  if (!is_deferred || (is_alone && signal == SIGINT && was_interrupted.exchange(true))) {
    remove_unfinished();
    ::_exit(128 + signal);
  }
  if (int none = 0; pending.compare_exchange_strong(none, signal) && is_alone) announce_stop(signal);
}

}  // namespace

void announce_stop(int signal) {
  const std::string_view line = signal == SIGINT
                                    ? "\nStopping after this step, with a checkpoint. Ctrl-C again stops at once.\n"
                                    : "\nStopping after this step, with a checkpoint.\n";
  const int interrupted_errno = errno;
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
  errno = interrupted_errno;
}

std::vector<int> stop_signals() {
  struct sigaction hangup{};
  ::sigaction(SIGHUP, nullptr, &hangup);
  std::vector signals = {SIGTERM, SIGINT, SIGUSR1};
  if (hangup.sa_handler != SIG_IGN) signals.push_back(SIGHUP);
  return signals;
}

void remove_on_stop(const char* path) { replace_unfinished(nullptr, path); }
void spare_on_stop(const char* path) { replace_unfinished(path, nullptr); }

void tidy_on_stop_signals() {
  for (const int signal : stop_signals()) {
    if (std::signal(signal, tidy_and_die) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

void handle_stop_signals() {
  is_deferred = false;
  struct sigaction action{};
  action.sa_handler = on_stop_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : stop_signals()) ::sigaction(signal, &action, nullptr);
  sigset_t none;
  ::sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  // Ctrl-C also ends a `tee` that takes the log.
  std::signal(SIGPIPE, SIG_IGN);
}

void defer_stop_signals(bool alone) {
  is_alone = alone;
  is_deferred = true;
}

int pending_stop_signal() { return pending; }

SavedSignalHandlers::SavedSignalHandlers() {
  for (const int signal : stop_signals()) ::sigaction(signal, nullptr, &saved_[signal]);
  ::sigaction(SIGPIPE, nullptr, &saved_[SIGPIPE]);
}

SavedSignalHandlers::~SavedSignalHandlers() {
  for (const auto& [signal, action] : saved_) ::sigaction(signal, &action, nullptr);
  is_deferred = was_interrupted = false;
  pending = 0;
}

}  // namespace drover
