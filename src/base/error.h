// The ways a command ends badly, and where in the user's files a problem lies.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace drover {

// A spot in something the user wrote: a file or a flag, with a line where one is known.
struct Place {
  std::string file;
  int64_t line = 0;  // From 1; 0 when the whole file is meant.

  std::string str() const;  // "file:line", "file" or "".
};

// Bad flags, config, data or model files: exit code 2. The text is "place: problem. Remedy."
class InputError : public std::runtime_error {
 public:
  // `problem` and `remedy` are phrases without a final full stop; the remedy starts with a capital.
  InputError(const Place& place, std::string_view problem, std::string_view remedy);
  // Several problems at once, one to a line.
  explicit InputError(const std::vector<InputError>& all);
};

// The input was fine and the run failed (a write, the network, a non-finite loss): exit code 1.
class RunError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The run would not fit in memory or on disk: exit code 3.
class NoRoomError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A signal ended the run, which saved its state first: exit code 128 + the signal.
class StoppedBySignal : public std::runtime_error {
 public:
  StoppedBySignal(int signal, const std::string& message) : std::runtime_error(message), signal_(signal) {}

  int signal() const { return signal_; }

 private:
  int signal_;
};

}  // namespace drover
