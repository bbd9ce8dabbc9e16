// The Mamba-2 mixer: a selective state-space scan, a gate, and a norm of each group of heads.
#pragma once

#include "model/layers/layer.h"
#include "model/layers/recurrence.h"

namespace drover::model {

struct Mamba2Spec {
  RecurrenceSpec recurrence;
  std::string name = "mixer";
  bool input_bias = false;
  bool output_bias = false;
  std::optional<float> norm_epsilon;  // Unset without a norm.
  bool normalises_before_gate = false;
  bool output_takes_lora = false;                      // PEFT refuses that in most of these families.
  std::array<float, 5> multipliers = {1, 1, 1, 1, 1};  // Of the projection's parts: the gate, x, B, C and dt.

  std::unique_ptr<Layer> build(const Scope& scope) const;
  Capabilities capabilities() const { return {.shared_prefixes = true, .context_parallel = true}; }
  bool operator==(const Mamba2Spec&) const = default;
};

}  // namespace drover::model
