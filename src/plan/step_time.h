// Estimates how long a step takes: from the effort that a dry run counts, the pipeline's bubble, and the traffic within
// and between hosts. It covers the main model's passes and update, and neither auxiliary models nor generation.
#pragma once

#include <map>
#include <memory>

#include "backend/rates.h"
#include "plan/memory_plan.h"

namespace drover::plan {

// Remembers what estimates for one workload have in common, since a search makes thousands.
class StepTimer {
 public:
  // Keeps the references.
  StepTimer(const Workload& work, const backend::Machine& machine, backend::Rates rates);
  ~StepTimer();

  double seconds(const Choices& choices);
  // At least so much of a rank's memory holds weights, gradients and optimizer state.
  int64_t least_resident_bytes(const Choices& choices);

 private:
  struct Split;
  struct Stage;

  Split& split_of(const comm::Mesh& mesh);
  double seconds_of(const comm::Traffic& traffic, int64_t members, int64_t spacing) const;
  Stage stage_of(const Choices& choices, int64_t sequences, const std::vector<int64_t>& units);
  double data_parallel_seconds(const comm::Mesh& mesh, const Stage& stage, bool of_gradients, bool of_replicas) const;

  const Workload& work_;
  const backend::Machine& machine_;
  backend::Rates rates_;
  std::map<std::array<int64_t, 3>, std::unique_ptr<Split>> splits_;  // By tensor, context and expert size.
};

// Of the matmuls and attention in a step's forward and backward passes, on all ranks, without any that are recomputed.
double flops_per_step(const Workload& work);

}  // namespace drover::plan
