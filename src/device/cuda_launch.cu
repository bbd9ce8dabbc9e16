// Runs each task of a kernel on one block of threads.
#include <cub/block/block_reduce.cuh>

#include "device/cuda_launch.h"

namespace drover {
namespace {

template <int threads>
struct Block {
  __device__ int rank() const { return static_cast<int>(threadIdx.x); }
  __device__ int size() const { return threads; }
  __device__ float sum(float value) const {
    return reduce(value, [](float a, float b) { return a + b; });
  }
  __device__ float max(float value) const {
    return reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }

  template <class Combine>
  __device__ float reduce(float value, Combine combine) const {
    using Reduce = cub::BlockReduce<float, threads>;
    __shared__ typename Reduce::TempStorage scratch;
    __shared__ float shared;
    const float result = Reduce(scratch).Reduce(value, combine);
    if (threadIdx.x == 0) shared = result;
    __syncthreads();
    const float for_all = shared;
    __syncthreads();  // The next call writes it again.
    return for_all;
  }
};

template <class Work>
__global__ void __launch_bounds__(Work::team_size) run_tasks(const __grid_constant__ Work work) {
  work(Block<Work::team_size>(), blockIdx.x);
}

template <class Work>
void start(const Work& work, cudaStream_t stream) {
  if (work.tasks() > 0) run_tasks<<<static_cast<unsigned>(work.tasks()), Work::team_size, 0, stream>>>(work);
}

}  // namespace

cudaError_t launch_on_cuda(const kernels::gpu::Kernel& kernel, cudaStream_t stream) {
  std::visit([&](const auto& work) { start(work, stream); }, kernel.work);
  return cudaGetLastError();
}

}  // namespace drover
