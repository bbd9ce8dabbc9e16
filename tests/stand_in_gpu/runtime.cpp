// A GPU runtime that runs on the CPU, so that all of the GPU path but device/cuda* and device/nccl.cpp is tested.
//
// STAND_IN_GPUS is their number (8), STAND_IN_TEAM the threads that share a kernel's task (1), and STAND_IN_LACKS names
// what they do not have, among: bf16, tf32, fp8, kernels, flash, efficient.
#include <barrier>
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
bool has(const char* feature) { return variable("STAND_IN_LACKS", "").find(feature) == std::string::npos; }

struct Team {
  int own;
  std::vector<float>& values;
  std::barrier<>& barrier;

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
  void pin(void* /*memory*/, size_t /*bytes*/) const override {}
  void unpin(void* /*memory*/) const noexcept override {}

  bool has_kernels() const override { return has("kernels"); }
  void* address_of(const at::Tensor& tensor) const override { return stand_in::hidden(tensor).data_ptr(); }

  void launch(const kernels::gpu::Kernel& kernel) const override {
    stand_in::count_work();
    std::vector<float> values(std::stoi(variable("STAND_IN_TEAM", "1")));
    std::barrier barrier(std::ssize(values));
    const auto run = [&](int rank) {
      std::visit(
          [&](const auto& work) {
            for (int64_t task = 0; task < work.tasks(); ++task) work(Team{rank, values, barrier}, task);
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
