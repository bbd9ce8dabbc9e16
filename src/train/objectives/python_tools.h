// The requests that python/drover/tools.py answers. Only ranks that lead their completions have a Python.
#pragma once

#include "base/python.h"
#include "train/step/completions.h"

namespace drover::train {

// After a failure, it does nothing more and gives null. So all ranks still reach the point where they throw it.
class PythonTools {
 public:
  explicit PythonTools(const LoadedModel& policy);

  // `request` gets the name of a method. `subject` starts the message of a failure, and `calls` extend the time limit.
  void send(const char* method, Json request);
  Json receive(const std::string& subject, int64_t calls = 1);
  Json ask(const char* method, Json request, const std::string& subject, int64_t calls = 1) {
    send(method, std::move(request));
    return receive(subject, calls);
  }

  void fail(const std::string& message);  // Unless it has already.
  // All ranks call it. Throws StepFailure if one has failed.
  void check() const;

 private:
  const LoadedModel& policy_;
  std::shared_ptr<PythonLink> python_;
  std::string failure_;
};

}  // namespace drover::train
