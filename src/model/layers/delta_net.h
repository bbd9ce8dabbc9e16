// Qwen3.5's linear attention, Gated DeltaNet: the gated delta rule, a norm of each head, and then a gate.
#pragma once

#include "model/layers/layer.h"
#include "model/layers/recurrence.h"

namespace drover::model {

struct DeltaNetSpec {
  RecurrenceSpec recurrence;
  float norm_epsilon = 1e-6F;
  bool is_grouped_in_files = false;  // Qwen3-Next has two input matrices, whose rows go by key head.

  std::unique_ptr<Layer> build(const Scope& scope) const;
  Capabilities capabilities() const { return {.shared_prefixes = true, .context_parallel = true}; }
  bool operator==(const DeltaNetSpec&) const = default;
};

}  // namespace drover::model
