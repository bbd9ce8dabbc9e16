// Digests by which a resume knows its run.
#pragma once

#include "data/fingerprint.h"
#include "params/parameter_table.h"

namespace drover::train {

// The parts of a run's identity that an objective adds.
constexpr const char* frozen_weights_part = "frozen_weights";
constexpr const char* reference_part = "reference_model";
constexpr const char* value_model_part = "value_model";
constexpr const char* teacher_part = "teacher_model";
constexpr const char* mixed_in_part = "ptx_data";

std::string fingerprint_of(const std::vector<data::DataFingerprint>& files);
std::string trained_fingerprint(const params::ParameterTable& table);

}  // namespace drover::train
