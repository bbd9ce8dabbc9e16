// The one function that nvcc compiles.
#pragma once

#include <cuda_runtime_api.h>

#include "backend/kernels/gpu/kernels.h"

namespace drover::backend {

cudaError_t launch_on_cuda(const kernels::gpu::Kernel& kernel, cudaStream_t stream);

}  // namespace drover::backend
