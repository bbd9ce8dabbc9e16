#include "train/doctor/checks.h"

namespace drover::train {

Check run_check(std::string name, double tolerance, const std::function<double()>& measure) {
  Check check{.name = std::move(name), .tolerance = tolerance};
  try {
    check.error = measure();
  } catch (const c10::Error& error) {
    check.failure = error.what_without_backtrace();
  } catch (const std::runtime_error& error) {
    check.failure = error.what();
  }
  return check;
}

std::vector<Check> check_operations(const backend::Backend& backend) {
  const ops::Operations& operations = *backend.operations;
  std::vector<Check> checks;
  for (size_t index = 0; index < (operations.multiplies_in_fp8 ? 1 : ops::trial_count); ++index) {
    const auto trial = static_cast<ops::Trial>(index);
    checks.push_back(
        run_check(name_of(trial), ops::tolerance_of(trial, backend.compute_type, operations.multiplies_in_fp8), [&] {
          return ops::run_trial(trial, ops::TrialSize::thorough, operations, backend.device, backend.compute_type);
        }));
  }
  return checks;
}

}  // namespace drover::train
