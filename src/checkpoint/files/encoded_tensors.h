// Matrices that are published in a quantised format, as several stored tensors each: MXFP4, NVFP4, FP8 and
// bitsandbytes' NF4.
#pragma once

#include <ATen/core/Tensor.h>

#include <set>

#include "backend/kernels/quantised.h"
#include "base/range.h"
#include "checkpoint/files/safetensors.h"

namespace drover::checkpoint {

// A matrix, or a stack of them whose rows follow each other. Rows are outputs, as in torch.nn.Linear.
struct EncodedTensor {
  kernels::Quantisation kind = kernels::Quantisation::none;
  int64_t rows = 0;
  int64_t columns = 0;
  StoredTensor codes, scales;
  float factor = 1;  // Of all scales.

  // FP8 has a scale for each tile of each matrix.
  int64_t matrix_rows = 0, tile_rows = 0, tile_columns = 0;

  // bitsandbytes may store its scales as codes in turn: a scale is value x its group's scale + offset.
  struct NestedScales {
    StoredTensor values, group_scales;
    int64_t group = 0;
    float offset = 0;
  };
  std::optional<NestedScales> nested;
};

// The format of each matrix that these names of stored tensors encode, by the name that it would have decoded.
std::map<std::string, kernels::Quantisation> encoded_formats(const std::set<std::string>& names);

// Replaces the tensors of each such matrix by one that reads as decoded. Scales of activations are dropped, since
// Drover does not quantise those. Throws InputError if they do not fit together.
void join_encoded_tensors(StoredTensors& tensors);

// These take rows of the encoded matrix that `stored` is, or is a slice of.
// uint8, as kernels::BlockRow has them.
at::Tensor read_block_rows(const StoredTensor& stored, const Range& rows, const Range& columns);
at::Tensor decode_rows(const StoredTensor& stored, const Range& rows);  // fp32

}  // namespace drover::checkpoint
