// Runs each task of a kernel on one block of threads, or for small teams on a part of a warp.
#include <cub/block/block_reduce.cuh>

#include "backend/device/cuda_launch.h"

namespace drover::backend {
namespace {

constexpr int warp_threads = 32, threads_of_small_teams = 128;

// `Derived` has sync() and reduce().
template <class Derived, int threads>
struct Team {
  __device__ int rank() const { return static_cast<int>(threadIdx.x % threads); }
  __device__ int size() const { return threads; }
  __device__ float sum(float value) const {
    return Derived::reduce(value, [](float a, float b) { return a + b; });
  }
  __device__ float max(float value) const {
    return Derived::reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }
  __device__ void add(float* total, float value) const { atomicAdd(total, value); }
  __device__ void add(double* total, double value) const { atomicAdd(total, value); }
  __device__ void add(uint64_t* total, uint64_t value) const {
    atomicAdd(reinterpret_cast<unsigned long long*>(total), static_cast<unsigned long long>(value));
  }
  // Floats that are not negative are ordered as their bits are.
  __device__ void raise(float* most, float value) const {
    atomicMax(reinterpret_cast<int*>(most), __float_as_int(value));
  }
};

template <int threads>
struct Block : Team<Block<threads>, threads> {
  __device__ static void sync() { __syncthreads(); }

  template <class Shared>
  __device__ Shared& shared() const {
    __shared__ cub::Uninitialized<Shared> memory;
    return memory.Alias();
  }

  template <class Combine>
  __device__ static float reduce(float value, Combine combine) {
    using Reduce = cub::BlockReduce<float, threads>;
    __shared__ typename Reduce::TempStorage scratch;
    __shared__ float result;
    const float of_first = Reduce(scratch).Reduce(value, combine);
    if (threadIdx.x == 0) result = of_first;
    __syncthreads();
    const float for_all = result;
    __syncthreads();  // The next call writes it again.
    return for_all;
  }
};

template <int threads>
struct Lanes : Team<Lanes<threads>, threads> {
  __device__ static unsigned mask() {
    return 0xFFFFFFFFU >> (warp_threads - threads) << threadIdx.x % warp_threads / threads * threads;
  }
  __device__ static void sync() { __syncwarp(mask()); }

  template <class Combine>
  __device__ static float reduce(float value, Combine combine) {
    for (int distance = threads / 2; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(mask(), value, distance));
    return value;
  }
};

template <class Work>
constexpr int block_threads = Work::team_size > warp_threads ? Work::team_size : threads_of_small_teams;

template <class Work, class... Views>
__global__ void __launch_bounds__(block_threads<Work>)
    run_tasks(const __grid_constant__ Work work, int64_t tasks, const Views... views) {
  if constexpr (Work::team_size > warp_threads) {
    work(Block<Work::team_size>(), blockIdx.x, views...);
  } else {
    const int64_t task = (int64_t{blockIdx.x} * threads_of_small_teams + threadIdx.x) / Work::team_size;
    if (task < tasks) work(Lanes<Work::team_size>(), task, views...);
  }
}

template <class Work>
struct Start {
  const Work& work;
  cudaStream_t stream;

  template <class... Views>
  void operator()(const Views&... views) const {
    const int64_t blocks = kernels::gpu::runs_in(work.tasks(), block_threads<Work> / Work::team_size);
    if (blocks > 0)
      run_tasks<<<static_cast<unsigned>(blocks), block_threads<Work>, 0, stream>>>(work, work.tasks(), views...);
  }
};

}  // namespace

cudaError_t launch_on_cuda(const kernels::gpu::Kernel& kernel, cudaStream_t stream) {
  std::visit([&]<class Work>(const Work& work) { kernels::gpu::with_views(work, Start<Work>{work, stream}); },
             kernel.work);
  return cudaGetLastError();
}

}  // namespace drover::backend
