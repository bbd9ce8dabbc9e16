// Hugging Face and PEFT folders. An export is written aside and then takes the place of any earlier one, whose files
// are removed so that none is loaded by mistake. Other files in the folder stay.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "checkpoint/blueprint.h"

namespace drover {

// A parameter's value in the table's shape.
using WeightReader = std::function<at::Tensor(ParameterId)>;

// Whether a file of this name is part of a model or an adapter.
bool is_export_file(const std::string& name);

// `base_type` is that of the base model's files, if it has any. LoRA matrices are left out.
void export_model(const Blueprint& blueprint, const WeightReader& read, std::optional<FloatType> base_type,
                  const fs::path& folder);
void export_adapter(const Blueprint& blueprint, const WeightReader& read, std::optional<FloatType> base_type,
                    const fs::path& folder);

}  // namespace drover
