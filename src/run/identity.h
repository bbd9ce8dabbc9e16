// Digests by which a resume knows its run.
#pragma once

#include "data/fingerprint.h"
#include "plan/parameter_table.h"

namespace drover {

// The parts of a run's identity that a method adds.
constexpr const char* frozen_weights_part = "frozen_weights";
constexpr const char* reference_part = "reference_model";
constexpr const char* value_model_part = "value_model";
constexpr const char* mixed_in_part = "ptx_data";

std::string fingerprint_of(const std::vector<DataFingerprint>& files);
std::string trained_fingerprint(const ParameterTable& table);

}  // namespace drover
