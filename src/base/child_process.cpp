#include "base/child_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <thread>
#include <utility>

#include "base/progress.h"

namespace drover {
namespace {

[[noreturn]] void throw_system_error(int code) { throw std::system_error(code, std::generic_category()); }

void close_end(int& end) {
  if (end >= 0) ::close(std::exchange(end, -1));
}

// The count from a read or write that does not block.
size_t bytes_moved(ssize_t result) {
  if (result < 0 && errno != EAGAIN && errno != EINTR) throw_system_error(errno);
  return std::max<ssize_t>(result, 0);
}

// The wheel runs on glibc 2.28, which has no closefrom().
std::vector<int> open_descriptors() {
  std::vector<int> descriptors;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    descriptors.push_back(std::stoi(entry.path().filename()));
  return descriptors;
}

// Without the folders that the wheel's launcher put on the library path, since the child may use another PyTorch.
std::vector<std::string> users_environment() {
  constexpr std::string_view path = "LD_LIBRARY_PATH=";
  const char* const outer = std::getenv("DROVER_OUTER_LIBRARY_PATH");
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("DROVER_CALLER=")) continue;  // It serves this process alone.
    if (outer == nullptr || !std::string_view(*entry).starts_with(path)) variables.emplace_back(*entry);
  }
  if (outer != nullptr && *outer != 0) variables.push_back(std::string(path) + outer);
  return variables;
}

// Unlike fork(), this is safe beside other threads and MPI's registered memory.
pid_t spawn(std::vector<std::string> command, int input, int output) {
  std::vector<std::string> environment = users_environment();
  const std::vector<char*> words = c_strings(command), variables = c_strings(environment);

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setpgroup(&attributes, 0);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  int error = ::posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  if (error == 0) error = ::posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  // Libraries open descriptors without O_CLOEXEC.
  for (const int descriptor : open_descriptors()) {
    if (error == 0 && descriptor > STDERR_FILENO) error = ::posix_spawn_file_actions_addclose(&actions, descriptor);
  }
  pid_t process = 0;
  if (error == 0)
    error = ::posix_spawnp(&process, words.front(), &actions, &attributes, words.data(), variables.data());
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  if (error != 0) throw_system_error(error);
  return process;
}

}  // namespace

std::vector<char*> c_strings(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1, nullptr);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

ChildProcess::Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_system_error(errno);
  read_end = ends[0];
  write_end = ends[1];
}

ChildProcess::Pipe::~Pipe() {
  close_end(read_end);
  close_end(write_end);
}

ChildProcess::ChildProcess(std::vector<std::string> command) {
  if (command.empty()) throw_system_error(ENOENT);
  for (const int own_end : {input_.write_end, output_.read_end}) ::fcntl(own_end, F_SETFL, O_NONBLOCK);
  process_ = spawn(std::move(command), input_.read_end, output_.write_end);
  close_end(output_.write_end);
}

void ChildProcess::close_input() { close_end(input_.write_end); }

ChildProcess::~ChildProcess() {
  close_input();
  fate(/*patience=*/1);
  kill_group();
  while (::waitpid(process_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void ChildProcess::send(std::string_view& rest) {
  if (!rest.empty()) rest.remove_prefix(bytes_moved(::write(input_.write_end, rest.data(), rest.size())));
}

std::string ChildProcess::receive() {
  std::array<char, 4096> buffer{};
  const ssize_t result = ::read(output_.read_end, buffer.data(), buffer.size());
  if (result == 0) has_closed_output_ = true;
  return {buffer.data(), bytes_moved(result)};
}

size_t ChildProcess::unread_bytes() const {
  int count = 0;
  if (::ioctl(input_.read_end, FIONREAD, &count) != 0) throw_system_error(errno);
  return count;
}

void ChildProcess::kill_group() const {
  ::kill(-process_, SIGKILL);
  ::kill(process_, SIGKILL);  // It may have joined another group.
}

void ChildProcess::wait_briefly(bool wants_to_send) const {
  std::array<pollfd, 2> watched = {{{output_.read_end, POLLIN}, {input_.write_end, POLLOUT}}};
  // Its end shows in no pipe while a child of its own holds them.
  constexpr int milliseconds = 20;
  if (::poll(watched.data(), wants_to_send ? 2 : 1, milliseconds) < 0 && errno != EINTR) throw_system_error(errno);
}

std::optional<std::string> ChildProcess::fate(double patience) const {
  for (const Stopwatch clock;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    siginfo_t info{};
    // It fails where SIGCHLD is ignored, which discards the status.
    if (::waitid(P_PID, process_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return "ended";
    if (info.si_pid != 0) {
      if (info.si_code == CLD_EXITED) return fmt::format("exited with the status {}", info.si_status);
      return fmt::format("was killed by signal {} ({})", info.si_status, ::strsignal(info.si_status));
    }
    if (clock.seconds() >= patience) return std::nullopt;
  }
}

}  // namespace drover
