// Applies a parameter's params::FileMapping: finds it among a model's stored tensors, and lays it out in new files.
#pragma once

#include "checkpoint/files/tensor_io.h"
#include "model/spec.h"
#include "params/parameter.h"

namespace drover::checkpoint {

// `name`, and then the others that `names.in_files` allow for it.
std::vector<std::string> spellings_of(const std::string& name, const model::ModuleNames& names);
inline const std::string& name_in_files(const params::Parameter& parameter) {
  return parameter.file.name.empty() ? parameter.name : parameter.file.name;
}

// The part of `stack`, the stored tensor that `parameter.file.stack` describes, that is the parameter.
StoredTensor slice_of_stack(const StoredTensor& stack, const params::Parameter& parameter);

// The tensor that holds the parameter in files that Drover wrote, where it has `name`. Unset if there is none of its
// shape.
std::optional<StoredTensor> find_written(const StoredTensors& tensors, const std::string& name,
                                         const params::Parameter& parameter);

// Adds the parameter to the tensors of a file that is to be written, as one of its own or as a part of its stack.
void add_to_file(const std::string& name, const params::Parameter& parameter, FloatType type,
                 std::function<void(const BlockVisitor&)> for_each_block, std::vector<TensorSource>& tensors);

}  // namespace drover::checkpoint
