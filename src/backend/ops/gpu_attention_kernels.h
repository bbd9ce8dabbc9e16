// The kernels of attention that a GPU may have. Each overrides only attention's two passes.
#pragma once

#include <functional>
#include <memory>

#include "backend/device/gpu.h"
#include "backend/ops/operations.h"

namespace drover::ops {

using LaunchKernel = std::function<void(const kernels::gpu::Kernel&)>;

// ATen's three, which have no soft cap and draw other dropout masks.
const Operations& flash_attention();
const Operations& efficient_attention();
const Operations& cudnn_attention();  // Only for documents of one length, without a window.

// For any problem: batched matmuls in the compute type around our softmax kernel, on a band of queries at a time.
std::unique_ptr<Operations> make_banded_attention(LaunchKernel launch);

// The queries of such a band, whose scores then have at most 2^25 elements if that is possible.
inline int64_t queries_in_band(int64_t heads, int64_t longest_document) {
  return std::clamp<int64_t>((int64_t{1} << 25) / std::max<int64_t>(1, heads * longest_document) / 64 * 64, 64, 1024);
}

}  // namespace drover::ops
