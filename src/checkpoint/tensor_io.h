// Tensors to and from safetensors files, one at a time.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "checkpoint/safetensors.h"

namespace drover {

// On the host, in the stored type, which must be a FloatType.
at::Tensor read_tensor(const StoredTensor& stored);

// Gives the tensor with that name, in any type, on any device.
using TensorProducer = std::function<at::Tensor(const std::string& name)>;

void write_safetensors(const fs::path& path, const std::vector<TensorLayout>& tensors, const TensorProducer& produce);

constexpr int64_t default_shard_bytes = 5'000'000'000;

// Writes model.safetensors, or shards and their index if the tensors are larger than `shard_bytes`.
void write_model_weights(const fs::path& folder, const std::vector<TensorLayout>& tensors,
                         const TensorProducer& produce, int64_t shard_bytes = default_shard_bytes);

}  // namespace drover
