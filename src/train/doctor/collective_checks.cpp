#include <ATen/ops/arange.h>

#include "comm/gpu_link.h"
#include "comm/mesh.h"
#include "train/doctor/checks.h"

namespace drover::train {

std::vector<Check> check_collectives(const comm::Job& job, at::Device device) {
  const comm::Group group = device.is_cpu() ? job.world() : job.on_gpus(job.world(), 0);
  const int64_t ranks = group.size(), own = group.rank();
  const auto values_of = [&](int64_t rank, int64_t count) {
    return at::arange(count, at::kFloat).remainder_(251).add_(rank).to(device);
  };
  const auto sum_of_all = [&](int64_t count) { return values_of(0, count).mul_(ranks).add_(ranks * (ranks - 1) / 2); };
  const auto cut = [&](const at::Tensor& all) {
    comm::Group::Parts parts;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const Range part = even_split(all.numel(), ranks, rank);
      parts.push_back({all.narrow(0, part.first, part.count)});
    }
    return parts;
  };
  // Parts of one size and of several take different calls.
  const auto check = [&](const char* name, const std::function<double(int64_t count)>& measure) {
    return run_check(name, 0, [&] {
      const double even = measure(ranks << 16);
      return std::max(even, measure((ranks << 16) + 1));
    });
  };

  return {check("all-reduce",
                [&](int64_t count) {
                  const at::Tensor sums = values_of(own, count);
                  group.all_reduce({sums}).wait();
                  return ops::error_between(sums, sum_of_all(count));
                }),
          check("all-gather",
                [&](int64_t count) {
                  const at::Tensor expected = values_of(0, count), all = expected.new_zeros({count});
                  cut(all)[own][0].copy_(cut(expected)[own][0]);
                  group.all_gather(cut(all)).wait();
                  return ops::error_between(all, expected);
                }),
          check("reduce-scatter",
                [&](int64_t count) {
                  const comm::Group::Parts parts = cut(values_of(own, count));
                  const at::Tensor sums = parts[own][0].clone();
                  group.reduce_scatter(parts, {sums}).wait();
                  return ops::error_between(sums, cut(sum_of_all(count))[own][0]);
                }),
          check("send and receive", [&](int64_t count) {
            const int64_t previous = (own + ranks - 1) % ranks;
            const at::Tensor received = values_of(own, count);
            group.send_receive({{(own + 1) % ranks, values_of(own, count)}}, {{previous, received}}).wait();
            return ops::error_between(received, values_of(previous, count));
          })};
}

Check check_lone_communicator() {
  return run_check("NCCL with one rank", 0, [] {
    using enum backend::Collective::Kind;
    const backend::GpuRuntime& runtime = *backend::gpu_runtime();
    const at::Tensor expected = at::arange(1 << 16, at::kFloat), sent = expected.to(runtime.current()),
                     received = sent.new_zeros(sent.sizes());
    const comm::GpuLink link(runtime.join(runtime.new_communicator_id(), 0, 1));
    link.start({.calls = {{send, sent}, {receive, received}}}, nullptr, false)->wait();
    for (const backend::Collective::Kind kind : {broadcast, reduce, all_reduce, all_gather, reduce_scatter})
      link.start({.calls = {{kind, received}}}, nullptr, false)->wait();
    const double error = ops::error_between(received, expected);
    link.abort();
    return error;
  });
}

}  // namespace drover::train
