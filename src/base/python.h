// Requests to Python, as lines of JSON. python/drover/functions.py is the other side.
#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "base/json_fwd.h"

namespace drover {

std::string python_program();  // DROVER_PYTHON, or else python3.

class PythonTimeout : public RunError {
 public:
  using RunError::RunError;
};

class PythonLink {
 public:
  virtual ~PythonLink() = default;

  // Does not wait. The answers come in the order of the requests.
  void send(const Json& request);
  // Waits for the next answer. Throws RunError, with a phrase such as "did not answer within 60 s", after which every
  // call throws the same.
  Json receive(double seconds);
  Json ask(const Json& request, double seconds) {
    send(request);
    return receive(seconds);
  }

 private:
  // Sends what fits of `unsent`, and never blocks.
  virtual void write_some(std::string_view& unsent) = 0;
  // Waits a moment, and returns what has come. Throws RunError if nothing more can.
  virtual std::string read_some(bool wants_to_write) = 0;

  void flush();

  std::string unsent_, received_, failure_;
};

// The Python process whose `drover` package started this one.
bool has_python_caller();
std::shared_ptr<PythonLink> python_caller();

// That, or else a child process, which all callers share. Throws RunError if it cannot be started.
std::shared_ptr<PythonLink> link_to_python();

}  // namespace drover
