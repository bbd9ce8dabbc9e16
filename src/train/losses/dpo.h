// TRL's losses for DPO, with their derivatives. All tensors are fp64.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "config/objective_config.h"

namespace drover::train {

// A function's values, and its derivatives there.
struct Curve {
  at::Tensor value;
  at::Tensor slope;
};

// -log sigmoid(z), where the share `flipped` of the labels is taken to be wrong.
Curve logistic_loss(const at::Tensor& z, double flipped = 0);

// Each has an element for every document, and a pair's chosen document comes first.
inline at::Tensor chosen(const at::Tensor& documents) { return documents.slice(0, 0, std::nullopt, 2); }
inline at::Tensor rejected(const at::Tensor& documents) { return documents.slice(0, 1, std::nullopt, 2); }
at::Tensor paired(const at::Tensor& first, const at::Tensor& second);

struct DpoInputs {
  at::Tensor gains;  // The log-probability, less the reference's.
  at::Tensor lengths;
  at::Tensor aot_leads, unpaired_aot_leads;  // From `sorted_leads`, if those losses are used.
};

// The weighted sum of all but the SFT term: a value for each pair, and its slope by each document's log-probability.
Curve dpo_loss(const config::ObjectiveConfig& config, const DpoInputs& inputs);

// AOT compares two sorted lists over the whole step. This gives each document the difference at its own place in them.
std::vector<double> sorted_leads(config::DpoLoss loss, std::span<const double> policy,
                                 std::span<const double> reference);

}  // namespace drover::train
