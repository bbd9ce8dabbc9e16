// Vectors and matrices to and from safetensors files, some rows at a time. Where a matrix is `transposed`, its rows are
// the columns of what the file holds.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "checkpoint/safetensors.h"
#include "comm/group.h"

namespace drover {

// On the host, in the stored type, which must be a FloatType.
at::Tensor read_rows(const StoredTensor& stored, int64_t first, int64_t rows, bool transposed = false);

// Part of a tensor, in any type, on any device.
struct Block {
  int64_t first_row = 0;
  int64_t first_column = 0;
  at::Tensor values;
};
using BlockVisitor = std::function<void(const Block&)>;

// A tensor that is never whole in memory.
struct TensorSource {
  TensorLayout layout;  // In the file that it is written to.
  bool transposed = false;
  std::function<void(const BlockVisitor&)> for_each_block;  // This rank's. Those of all writers tile the tensor.
};

TensorSource source_of(const std::string& name, const StoredTensor& stored);

// These write in place, and sync. Each of `writers` writes its own blocks into the same files.
void write_safetensors(const fs::path& path, const std::vector<TensorSource>& tensors, const Group& writers = {});

constexpr int64_t default_shard_bytes = 5'000'000'000;

// Writes model.safetensors, or shards and their index if the tensors are larger than `shard_bytes`.
void write_model_weights(const fs::path& folder, const std::vector<TensorSource>& tensors, const Group& writers,
                         int64_t shard_bytes = default_shard_bytes);

}  // namespace drover
