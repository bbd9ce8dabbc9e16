// Which stored tensor each parameter starts from. Every tensor of the table and of the files is accounted for.
#pragma once

#include "checkpoint/files/safetensors.h"
#include "model/spec.h"
#include "params/parameter_table.h"

namespace drover::checkpoint {

// PEFT's name for a parameter in an adapter's file.
std::string adapter_tensor_name(const std::string& parameter);
// The same for any row of `table`, also the frozen matrix of a layer that has LoRA matrices.
std::string adapter_tensor_name(const params::ParameterTable& table, const std::string& parameter);

struct WeightSources {
  // For each parameter; unset where it starts from its initialiser.
  std::vector<std::optional<StoredTensor>> tensors;
  // A tied matrix that the files hold under both of its names. The two must be equal.
  std::vector<std::pair<StoredTensor, StoredTensor>> tied_copies;
  // The type of the base model's matrices; unset without its files.
  std::optional<FloatType> base_type;
  // How those files hold each parameter, which is how an export will.
  std::map<params::ParameterId, params::FileMapping> layout;
  StoredTensors passed_through;
};

// Takes the base model's tensors from `folder`. Its embeddings have `stored_vocabulary` rows, which may be fewer than
// the table's. Reads only headers, and throws InputError naming what is missing, unknown or misshapen. A
// scalar head may be missing.
void add_base_weights(const fs::path& folder, const model::ModelSpec& model, int64_t stored_vocabulary,
                      const params::ParameterTable& table, WeightSources& sources);

// Takes an adapter's LoRA matrices, and the whole tensors that it has in place of the base's.
void add_adapter_weights(const fs::path& folder, const model::ModelSpec& model, int64_t stored_vocabulary,
                         const params::ParameterTable& table, WeightSources& sources);

}  // namespace drover::checkpoint
