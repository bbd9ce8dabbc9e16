// Tensors to and from safetensors files, some rows at a time. A tensor with more than two dimensions is a matrix here,
// with all but the first flattened. Where a matrix is `transposed`, its rows are the columns of what the file holds.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "checkpoint/files/safetensors.h"
#include "comm/group.h"

namespace drover::checkpoint {

// On the host, in the stored type, which must be a FloatType. An encoded tensor is decoded to fp32.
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
  std::optional<int64_t> columns;  // Of the matrix that the blocks are placed in, if it is flattened another way.
};

TensorSource source_of(const std::string& name, const StoredTensor& stored);
// Of any type and shape, and never converted. Only one of several writers has its blocks.
TensorSource copy_of(const std::string& name, const StoredTensor& stored, bool is_in_charge = true);

// These write in place, and sync. Each of `writers` writes its own blocks into the same files.
void write_safetensors(const fs::path& path, const std::vector<TensorSource>& tensors, const comm::Group& writers = {});

constexpr int64_t default_shard_bytes = 5'000'000'000;

// Writes model.safetensors, or shards and their index if the tensors are larger than `shard_bytes`.
void write_model_weights(const fs::path& folder, const std::vector<TensorSource>& tensors, const comm::Group& writers,
                         int64_t shard_bytes = default_shard_bytes);

}  // namespace drover::checkpoint
