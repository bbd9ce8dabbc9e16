#include "base/python.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/child_process.h"
#include "base/json.h"
#include "base/own_files.h"
#include "base/progress.h"

namespace drover {
namespace {

constexpr const char* caller_variable = "DROVER_CALLER";  // The path of its socket.

class Child final : public PythonLink {
  void write_some(std::string_view& unsent) override { process_.send(unsent); }

  std::string read_some(bool wants_to_write) override {
    process_.wait_briefly(wants_to_write);
    const std::optional<std::string> fate = process_.fate(process_.has_closed_output() ? 1 : 0);
    std::string received = process_.receive();
    if (received.empty() && fate) throw RunError("did not answer, since Python " + *fate);
    return received;
  }

  ChildProcess process_{{python_program(), own_file("drover_functions.py")}};
};

class Caller final : public PythonLink {
 public:
  explicit Caller(std::string_view path) : socket_(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_un address{AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    if (::connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0)
      throw RunError(fmt::format("the one that started Drover cannot be reached ({})", std::strerror(errno)));
  }
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() override { ::close(socket_); }

 private:
  void write_some(std::string_view& unsent) override {
    unsent.remove_prefix(
        std::max<ssize_t>(0, ::send(socket_, unsent.data(), unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL)));
  }

  std::string read_some(bool wants_to_write) override {
    pollfd watched{socket_, static_cast<int16_t>(wants_to_write ? POLLIN | POLLOUT : POLLIN)};
    constexpr int milliseconds = 100;
    ::poll(&watched, 1, milliseconds);
    std::array<char, 1 << 16> buffer{};
    const ssize_t count = ::recv(socket_, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
      throw RunError("did not answer, since the Python process that started Drover has ended");
    return {buffer.data(), static_cast<size_t>(std::max<ssize_t>(0, count))};
  }

  int socket_;
};

}  // namespace

std::string python_program() {
  const char* const chosen = std::getenv("DROVER_PYTHON");
  return chosen != nullptr && *chosen != 0 ? chosen : "python3";
}

void PythonLink::flush() {
  std::string_view rest = unsent_;
  write_some(rest);
  unsent_.erase(0, unsent_.size() - rest.size());
}

void PythonLink::send(const Json& request) {
  unsent_ += json_line(request) + '\n';
  flush();
}

Json PythonLink::receive(double seconds) try {
  if (!failure_.empty()) throw RunError(failure_);
  for (const Stopwatch clock; received_.find('\n') == std::string::npos; received_ += read_some(!unsent_.empty())) {
    if (clock.seconds() > seconds) throw PythonTimeout(fmt::format("did not answer within {} s", seconds));
    flush();
  }
  const std::string line = received_.substr(0, received_.find('\n') + 1);
  received_.erase(0, line.size());
  return Json::parse(line);
} catch (const RunError& error) {
  failure_ = error.what();
  throw;
}

bool has_python_caller() { return std::getenv(caller_variable) != nullptr; }

std::shared_ptr<PythonLink> python_caller() {
  static const auto caller = std::make_shared<Caller>(std::getenv(caller_variable));
  return caller;
}

std::shared_ptr<PythonLink> link_to_python() try {
  if (has_python_caller()) return python_caller();
  static std::weak_ptr<PythonLink> running;
  std::shared_ptr<PythonLink> child = running.lock();
  if (!child) running = child = std::make_shared<Child>();
  return child;
} catch (const std::system_error& error) {
  throw RunError(fmt::format("{} cannot be started ({})", python_program(), error.code().message()));
}

}  // namespace drover
