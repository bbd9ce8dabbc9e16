// A GPU runtime that runs on the CPU, so that all of the GPU path but device/cuda* and device/nccl.cpp is tested.
//
// Its variables, after STAND_IN_:
//   GPUS       their number (8)
//   TEAM       the threads that share a kernel's task (1)
//   LACKS      what they do not have, among: bf16, tf32, fp8, kernels, flash, efficient, expandable
//   BREAKS     the index in `Kernel` of one that leaves out its last task
//   PINS       the most bytes that can be pinned
//   FAULTS     `memory` or `device`: the error that flash attention raises
//   SERIAL     if set, a rank does its collectives one at a time, whatever their streams
//   STALLS_AT  the number of the collective that never ends
#include <c10/core/AllocatorConfig.h>
#include <pthread.h>

#include <numeric>
#include <thread>

#include "kernels/gpu/kernels.h"
#include "plan/workload.h"
#include "streams.h"
#include "tensors.h"

namespace drover {
namespace {

std::string variable(const char* name, const char* unset) {
  return std::getenv(name) != nullptr ? std::getenv(name) : unset;
}
bool has(const char* feature) { return !stand_in::lacks(feature); }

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

  int rank() const { return own; }
  int size() const { return static_cast<int>(values.size()); }
  float sum(float value) const { return reduce(value, std::plus()); }
  float max(float value) const { return reduce(value, fmaxf); }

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

class StandIn final : public GpuRuntime {
 public:
  StandIn() {
    stand_in::register_streams(std::stoi(variable("STAND_IN_GPUS", "8")));
    stand_in::intercept_operators();
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  }

  DeviceKind kind() const override { return DeviceKind::cuda; }
  std::string libraries() const override { return "a stand-in for CUDA"; }
  GpuProperties properties(int index) const override {
    return {"Stand-in", std::to_string(index), total_bytes, has("bf16"), has("tf32"), has("fp8"), true};
  }
  bool reaches(int from, int to) const override { return from / 2 == to / 2; }
  GpuMemory memory() const override {
    return {total_bytes, total_bytes, 0, stand_in::peak_bytes(), stand_in::peak_bytes()};
  }
  void reset_peaks() const override {}
  bool pin(void* /*memory*/, size_t bytes) const override {
    return bytes <= std::stoull(variable("STAND_IN_PINS", "-1"));
  }
  void unpin(void* /*memory*/) const noexcept override {}

  bool has_kernels() const override { return has("kernels"); }
  void* address_of(const at::Tensor& tensor) const override { return stand_in::hidden(tensor).data_ptr(); }

  void launch(const kernels::gpu::Kernel& kernel) const override {
    stand_in::count_work();
    std::vector<float> values(std::stoi(variable("STAND_IN_TEAM", "1")));
    Barrier barrier(values.size());
    const int64_t left_out = std::to_string(kernel.work.index()) == variable("STAND_IN_BREAKS", "") ? 1 : 0;
    const auto run = [&](int rank) {
      std::visit(
          [&](const auto& work) {
            for (int64_t task = 0; task < work.tasks() - left_out; ++task) work(Team{rank, values, barrier}, task);
          },
          kernel.work);
    };
    std::vector<std::jthread> others;
    for (int rank = 1; rank < std::ssize(values); ++rank) others.emplace_back(run, rank);
    run(0);
  }

  std::string new_communicator_id() const override { return stand_in::new_meeting_place(); }
  std::unique_ptr<Communicator> join(const std::string& id, int rank, int size) const override {
    return stand_in::meet(id, rank, size);
  }

 private:
  static constexpr int64_t total_bytes = int64_t{16} << 30;
};

}  // namespace

const GpuRuntime* gpu_runtime() {
  static const StandIn runtime;
  return &runtime;
}

}  // namespace drover
