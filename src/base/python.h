// Requests to Python, as lines of JSON. python/drover/functions.py is the other side.
#pragma once

#include <memory>
#include <string>

#include "base/json_fwd.h"

namespace drover {

std::string python_program();  // DROVER_PYTHON, or else python3.

class PythonLink {
 public:
  virtual ~PythonLink() = default;

  // Waits for the answer. Throws RunError, with a phrase such as "did not answer within 60 s", after which every call
  // throws the same.
  Json ask(const Json& request, double seconds);

 private:
  // Sends what fits of `unsent`, waits a moment, and returns what has come. Throws RunError if nothing more can.
  virtual std::string exchange(std::string_view& unsent) = 0;

  std::string failure_;
};

// The Python process whose `drover` package started this one. It serves one rank of a job.
bool has_python_caller();
std::shared_ptr<PythonLink> python_caller();

// That, or else a new process. Throws RunError if it cannot be started.
std::shared_ptr<PythonLink> link_to_python();

}  // namespace drover
