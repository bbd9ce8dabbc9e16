#include "comm/launcher_link.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "base/error.h"

namespace drover::comm {
namespace {

void check(bool succeeded) {
  if (!succeeded)
    throw RunError(fmt::format("The launcher and its ranks cannot reach each other ({}).", std::strerror(errno)));
}

// In Linux's abstract namespace, so that it leaves no file.
int open_socket(const std::string& name, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const int socket = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  check(socket >= 0 && attach(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  return socket;
}

// One byte, with the files attached.
struct Envelope {
  char byte = 0;
  iovec content{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(SharedFiles))> attachment{};
  msghdr message{
      .msg_iov = &content, .msg_iovlen = 1, .msg_control = attachment.data(), .msg_controllen = attachment.size()};
};

}  // namespace

int listen_for_ranks(const std::string& name) {
  const int listener = open_socket(name, ::bind);
  check(::listen(listener, SOMAXCONN) == 0);
  return listener;
}

std::optional<LinkedRank> accept_rank(int listener, const SharedFiles& files) {
  LinkedRank linked{::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)};
  ucred caller{};
  socklen_t size = sizeof caller;
  Envelope envelope;
  cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_len = CMSG_LEN(sizeof files);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), files.data(), sizeof files);
  if (::getsockopt(linked.socket, SOL_SOCKET, SO_PEERCRED, &caller, &size) == 0 && caller.uid == ::geteuid() &&
      ::recv(linked.socket, &linked.rank, sizeof linked.rank, MSG_WAITALL) == sizeof linked.rank &&
      ::sendmsg(linked.socket, &envelope.message, MSG_NOSIGNAL) == 1) {
    linked.process = caller.pid;
    return linked;
  }
  ::close(linked.socket);
  return std::nullopt;
}

SharedFiles connect_to_launcher(const std::string& name, int64_t rank) {
  const int socket = open_socket(name, ::connect);
  Envelope envelope;
  check(::send(socket, &rank, sizeof rank, MSG_NOSIGNAL) == sizeof rank &&
        ::recvmsg(socket, &envelope.message, MSG_CMSG_CLOEXEC) == 1 && CMSG_FIRSTHDR(&envelope.message) != nullptr);
  SharedFiles files{};
  std::memcpy(files.data(), CMSG_DATA(CMSG_FIRSTHDR(&envelope.message)), sizeof files);
  std::thread([socket] {
    for (char byte = 0; ::recv(socket, &byte, 1, 0) < 0 && errno == EINTR;) {
    }
    ::_exit(1);
  }).detach();
  return files;
}

}  // namespace drover::comm
