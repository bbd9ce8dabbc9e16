// A GPU runtime that runs on the CPU, so that all of the GPU path but device/cuda* and backend/device/nccl.cpp is
// tested.
//
// Its variables, after MOCK_:
//   GPUS       their number (8)
//   TEAM       the threads that share a kernel's task (1)
//   LACKS      what they do not have, among: bf16, tf32, fp8, grouped, kernels, flash, efficient, expandable
//   BREAKS     the name of a kernel that leaves out its last task
//   CUDNN      `faster` or `slower`: they have cuDNN's attention, and how it compares with flash
//   LOG        if set, each launch, copy and wait prints a line
//   PINS       the most bytes that can be pinned
//   FAULTS     `memory` or `device`: the error that flash attention raises
//   SERIAL     if set, a rank does its collectives one at a time, whatever their streams
//   STALLS_AT  the number of the collective that never ends
#include <c10/core/AllocatorConfig.h>
#include <pthread.h>

#include <atomic>
#include <numeric>
#include <thread>

#include "backend/kernels/gpu/kernels.h"
#include "plan/workload.h"
#include "streams.h"
#include "tensors.h"

namespace drover::backend {
namespace {

std::string variable(const char* name, const char* unset) {
  return std::getenv(name) != nullptr ? std::getenv(name) : unset;
}
bool has(const char* feature) { return !mock::lacks(feature); }

// std::barrier yields while it waits, which takes minutes beside a busy process.
class Barrier {
 public:
  explicit Barrier(size_t threads) { ::pthread_barrier_init(&barrier_, nullptr, threads); }
  Barrier(const Barrier&) = delete;
  Barrier& operator=(const Barrier&) = delete;
  ~Barrier() { ::pthread_barrier_destroy(&barrier_); }

  void arrive_and_wait() { ::pthread_barrier_wait(&barrier_); }

 private:
  pthread_barrier_t barrier_{};
};

struct Team {
  int own;
  std::vector<float>& values;
  Barrier& barrier;
  std::vector<uint64_t>& memory;

  int rank() const { return own; }
  int size() const { return static_cast<int>(values.size()); }
  float sum(float value) const { return reduce(value, std::plus()); }
  float max(float value) const { return reduce(value, fmaxf); }

  void sync() const {
    if (size() > 1) barrier.arrive_and_wait();
  }
  template <class Shared>
  Shared& shared() const {
    TORCH_CHECK(sizeof(Shared) <= memory.size() * sizeof(uint64_t));
    return *reinterpret_cast<Shared*>(memory.data());
  }
  template <class Value>
  void add(Value* total, Value value) const {
    std::atomic_ref(*total) += value;
  }
  // Only one thread of a team calls it, and the teams take turns.
  void raise(float* most, float value) const { *most = std::max(*most, value); }

  template <class Combine>
  float reduce(float value, Combine combine) const {
    if (size() == 1) return value;
    values[own] = value;
    barrier.arrive_and_wait();
    const float result = std::accumulate(values.begin() + 1, values.end(), values.front(), combine);
    barrier.arrive_and_wait();
    return result;
  }
};

class Mock final : public GpuRuntime {
 public:
  Mock() {
    mock::register_streams(std::stoi(variable("MOCK_GPUS", "8")));
    mock::intercept_operators();
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  }

  DeviceKind kind() const override { return DeviceKind::cuda; }
  std::string libraries() const override { return "a mock for CUDA"; }
  GpuProperties properties(int index) const override {
    return {"Mock GPU",     std::to_string(index),
            total_bytes,    has("bf16"),
            has("tf32"),    has("fp8"),
            has("grouped"), std::getenv("MOCK_CUDNN") != nullptr};
  }
  bool reaches(int from, int to) const override { return from / 2 == to / 2; }
  GpuMemory memory() const override { return {total_bytes, total_bytes, 0, mock::peak_bytes(), mock::peak_bytes()}; }
  void reset_peaks() const override {}
  bool pin(void* /*memory*/, size_t bytes) const override { return bytes <= std::stoull(variable("MOCK_PINS", "-1")); }
  void unpin(void* /*memory*/) const noexcept override {}

  bool has_kernels() const override { return has("kernels"); }
  void* address_of(const at::Tensor& tensor) const override { return mock::hidden(tensor).data_ptr(); }

  void launch(const kernels::gpu::Kernel& kernel) const override {
    std::vector<float> values(std::stoi(variable("MOCK_TEAM", "1")));
    Barrier barrier(values.size());
    constexpr size_t shared_bytes = 48 << 10;
    std::vector<uint64_t> memory(shared_bytes / sizeof(uint64_t), -1);
    const auto run_tasks = [&](const auto& work, int rank) {
      const Team team{rank, values, barrier, memory};
      const int64_t tasks = work.tasks() - (work.name == variable("MOCK_BREAKS", "") ? 1 : 0);
      kernels::gpu::with_views(work, [&](const auto& first, const auto&... others) {
        if (rank == 0) mock::count_launch(std::string(work.name) + (first.step > 1 ? "" : ", unpacked"));
        for (int64_t task = 0; task < tasks; ++task) {
          work(team, task, first, others...);
          team.sync();
        }
      });
    };
    const auto run = [&](int rank) { std::visit([&](const auto& work) { run_tasks(work, rank); }, kernel.work); };
    std::vector<std::jthread> others;
    for (int rank = 1; rank < std::ssize(values); ++rank) others.emplace_back(run, rank);
    run(0);
  }

  std::string new_communicator_id() const override { return mock::new_meeting_place(); }
  std::unique_ptr<Communicator> join(const std::string& id, int rank, int size) const override {
    return mock::meet(id, rank, size);
  }

 private:
  static constexpr int64_t total_bytes = int64_t{16} << 30;
};

}  // namespace

const GpuRuntime* gpu_runtime() {
  static const Mock runtime;
  return &runtime;
}

}  // namespace drover::backend
