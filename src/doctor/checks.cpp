#include "doctor/checks.h"

#include <cmath>

namespace drover {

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

double error_between(const at::Tensor& actual, const at::Tensor& expected) {
  const at::Tensor wanted = expected.to(at::kCPU, at::kDouble);
  const auto error = actual.to(at::kCPU, at::kDouble).sub(wanted).abs().max().item<double>();
  return std::isnan(error) ? INFINITY : error / std::max(wanted.abs().max().item<double>(), 1e-30);
}

}  // namespace drover
