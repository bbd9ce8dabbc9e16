// What `drover doctor` tries on a device. Each check compares it with the reference kernels on the CPU, or with known
// sums.
#pragma once

#include <functional>

#include "backend/backend.h"
#include "backend/ops/trials.h"
#include "comm/job.h"

namespace drover::train {

struct Check {
  std::string name;
  double error = 0;  // As a share of the largest expected value.
  double tolerance = 0;
  std::string failure;  // What it threw, if anything.

  bool passed() const { return failure.empty() && error <= tolerance; }
};

// `measure` returns the error.
Check run_check(std::string name, double tolerance, const std::function<double()>& measure);
using ops::error_between;

// Of the backend's operations, in its compute type. With fp8, only the matmuls that it changes.
std::vector<Check> check_operations(const backend::Backend& backend);
// A few steps of a small model with a dense block and one of experts. `settings` has the device and the precision.
std::vector<Check> check_training(const config::Config& settings);
// All ranks call it.
std::vector<Check> check_collectives(const comm::Job& job, at::Device device);
// Each of NCCL's calls in a communicator of one rank, on the GPU in use.
Check check_lone_communicator();

}  // namespace drover::train
