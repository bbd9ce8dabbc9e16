// A program that runs beside this one, with pipes for its standard input and output.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace drover {

// It leads its own process group, so Ctrl-C does not reach it. It inherits the environment and standard error, but no
// other descriptor and no blocked or ignored signal. Failed system calls throw std::system_error.
class ChildProcess {
 public:
  // No shell reads `command`. Its first word is looked up in PATH.
  explicit ChildProcess(std::vector<std::string> command);
  // Closes its input, gives it a second to end, and then kills its group.
  ~ChildProcess();

  // These never block.
  void send(std::string_view& rest);  // Takes what fitted off `rest`.
  std::string receive();              // Some of its output, if any has come.
  size_t unread_bytes() const;        // Of what was sent.
  bool has_closed_output() const { return has_closed_output_; }
  void close_input();
  void kill_group() const;

  // Returns once there is output, or room for input if that is wanted, or a moment has passed.
  void wait_briefly(bool wants_to_send) const;
  // How it ended, such as "exited with the status 1"; unset if it still runs after `patience` seconds.
  std::optional<std::string> fate(double patience = 0) const;

 private:
  struct Pipe {
    Pipe();
    Pipe(const Pipe&) = delete;
    Pipe& operator=(const Pipe&) = delete;
    ~Pipe();

    int read_end = -1;
    int write_end = -1;
  };

  Pipe input_;  // Its read end stays open here too, so a write can never raise SIGPIPE.
  Pipe output_;
  pid_t process_ = 0;  // Reaped only by the destructor, so that until then no other group can have this id.
  bool has_closed_output_ = false;
};

// Pointers into `texts` and then a null, as exec takes them.
std::vector<char*> c_strings(std::vector<std::string>& texts);

}  // namespace drover
