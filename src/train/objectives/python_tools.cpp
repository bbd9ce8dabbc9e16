#include "train/objectives/python_tools.h"

#include <fmt/format.h>

#include "train/step/learner.h"

namespace drover::train {

PythonTools::PythonTools(const LoadedModel& policy) : policy_(policy) {
  try {
    if (leads_own_completions(policy)) python_ = link_to_python();
  } catch (const RunError& error) {
    fail(fmt::format("Tools need Python, and {}. Set DROVER_PYTHON to one that can import them", error.what()));
  }
}

void PythonTools::send(const char* method, Json request) {
  request["tools"] = method;
  request["rank"] = policy_.job().world().rank();
  if (python_ && failure_.empty()) python_->send(request);
}

Json PythonTools::receive(const std::string& subject, int64_t calls) {
  if (!python_ || !failure_.empty()) return {};
  try {
    Json answer = python_->receive(policy_.run_config().trl.tool_timeout.value() * static_cast<double>(calls));
    if (!answer.contains("error")) return answer;
    fail(fmt::format("{} {}", subject, answer.at("error").get<std::string>()));
  } catch (const PythonTimeout& error) {
    fail(fmt::format("{} {}. See what Python printed above, or raise `trl.tool_timeout`", subject, error.what()));
  } catch (const RunError& error) {
    fail(fmt::format("{} {}. See what Python printed above", subject, error.what()));
  }
  return {};
}

void PythonTools::fail(const std::string& message) {
  if (failure_.empty()) failure_ = message.ends_with('\n') ? message + "The completions cannot go on" : message;
}

void PythonTools::check() const {
  for (const std::string& failure : policy_.job().world().gather(failure_)) {
    if (!failure.empty())
      throw StepFailure(failure, "Once that is fixed, add --auto-resume-from-checkpoints to resume");
  }
}

}  // namespace drover::train
