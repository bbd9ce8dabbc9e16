// Hugging Face and PEFT folders. An export is written aside and then takes the place of any earlier one. Other files in
// the folder stay.
#pragma once

#include "checkpoint/files/tensor_io.h"
#include "checkpoint/loading/model_source.h"
#include "checkpoint/manifest.h"
#include "params/chunks.h"

namespace drover::checkpoint {

struct WeightSource {
  std::function<void(params::ParameterId, const BlockVisitor&)> for_each_block;
  comm::Group writers;  // All of them make the call that takes this.
};

enum class ExportKind { model, adapter };  // A model leaves LoRA matrices out.

ExportKind result_kind(const ModelSource& source);  // What training gives.
// `base_type` is that of the base model's files, if it has any.
FloatType export_type(const ModelSource& source, std::optional<FloatType> base_type);

// The parameters that an export holds, by their names in its files.
std::vector<std::pair<std::string, params::ParameterId>> exported_parameters(const ModelSource& source,
                                                                             ExportKind kind);

// Writes straight into `folder`. Without one type for all, `type_of` gives each tensor's.
void write_export_files(const ModelSource& source, ExportKind kind, const WeightSource& weights,
                        std::optional<FloatType> type, const std::function<FloatType(params::ParameterId)>& type_of,
                        const fs::path& folder);

void export_weights(const ModelSource& source, ExportKind kind, const WeightSource& weights, FloatType type,
                    const fs::path& folder);

// The same files as the run would have exported at that step.
void export_checkpoint(const Checkpoint& checkpoint, FloatType type, const fs::path& folder);

}  // namespace drover::checkpoint
