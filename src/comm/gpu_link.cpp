#include "comm/gpu_link.h"

namespace drover {
namespace {

using Kind = Collective::Kind;

// The members' parts at `index` as one tensor, or undefined.
at::Tensor joined(const Group::Parts& parts, size_t index) {
  const at::Tensor& first = parts.front().at(index);
  for (int64_t offset = first.storage_offset(); const std::vector<at::Tensor>& of_member : parts) {
    const at::Tensor& part = of_member.at(index);
    if (part.numel() != first.numel() || !part.is_alias_of(first) || part.storage_offset() != offset) return {};
    offset += part.numel();
  }
  return first.as_strided({std::ssize(parts) * first.numel()}, {1});
}

}  // namespace

class GpuLink::Queued final : public Exchange {
 public:
  Queued(const GpuLink& link, Work work, std::shared_ptr<Queued> after)
      : link_(link), work_(std::move(work)), after_(std::move(after)) {}

  const c10::Event& launch() {
    if (!end_) end_ = link_.launch(work_, after_ ? &after_->launch() : nullptr);
    return *end_;
  }

  void wait() override {
    link_.stream_.await(launch());
    work_ = {};
    after_.reset();
  }

 private:
  const GpuLink& link_;
  Work work_;
  std::shared_ptr<Queued> after_;
  std::shared_ptr<c10::Event> end_;
};

std::shared_ptr<c10::Event> GpuLink::launch(const Work& work, const c10::Event* earlier) const {
  if (is_aborted_) throw AnotherRankEnded();
  // Queueing is watched too, since NCCL connects peers in their first call.
  std::unique_lock lock(mutex_);
  forget_ended_calls();
  ends_.emplace_back();
  lock.unlock();
  const auto queue = [&] {
    for (const auto& [from, to] : work.copies_before) to.copy_(from);
    communicator_->start(work.calls);
    for (const auto& [from, to] : work.copies_after) to.copy_(from);
  };
  const auto end = std::make_shared<c10::Event>(stream_.run(queue, earlier));
  lock.lock();
  return ends_.back() = end;
}

void GpuLink::forget_ended_calls() const {
  for (; !ends_.empty() && ends_.front() && ends_.front()->query(); ++calls_ended_) ends_.pop_front();
}

std::optional<int64_t> GpuLink::oldest_call() const {
  const std::scoped_lock lock(mutex_);
  forget_ended_calls();
  return ends_.empty() ? std::nullopt : std::optional(calls_ended_);
}

void GpuLink::abort() const {
  if (!is_aborted_.exchange(true)) communicator_->abort();
}

std::shared_ptr<Exchange> GpuLink::start(Work work, std::shared_ptr<Exchange> after, bool only_when_awaited) const {
  std::erase_if(work.calls, [](const Collective& call) { return call.tensor.numel() == 0; });
  if (work.calls.empty()) return after;
  for (const Collective& call : work.calls)
    TORCH_CHECK(call.tensor.is_contiguous() && !call.tensor.is_cpu(), "GpuLink::start was given strides ",
                call.tensor.strides(), " on ", call.tensor.device());
  const auto queued =
      std::make_shared<Queued>(*this, std::move(work), std::static_pointer_cast<Queued>(std::move(after)));
  if (!only_when_awaited) queued->launch();
  return queued;
}

GpuLink::Work gathering(const Group::Parts& parts) {
  GpuLink::Work work;
  for (size_t index = 0; index < parts.front().size(); ++index) {
    if (const at::Tensor whole = joined(parts, index); whole.defined()) {
      work.calls.push_back({Kind::all_gather, whole});
      continue;
    }
    for (int64_t member = 0; member < std::ssize(parts); ++member)
      work.calls.push_back({Kind::broadcast, parts[member][index], member});
  }
  return work;
}

GpuLink::Work scattered_summing(const Group::Parts& parts, const std::vector<at::Tensor>& sums, int64_t own_rank) {
  GpuLink::Work work;
  for (size_t index = 0; index < sums.size(); ++index) {
    const at::Tensor& own = parts[own_rank].at(index);
    const bool is_in_place = own.is_alias_of(sums[index]) && own.storage_offset() == sums[index].storage_offset();
    if (const at::Tensor whole = joined(parts, index); whole.defined()) {
      work.calls.push_back({Kind::reduce_scatter, whole});
      if (is_in_place) continue;
      work.copies_before.emplace_back(sums[index], own);
      work.copies_after.emplace_back(own, sums[index]);
      continue;
    }
    for (int64_t member = 0; member < std::ssize(parts); ++member)
      work.calls.push_back({Kind::reduce, member == own_rank ? sums[index] : parts[member][index], member});
  }
  return work;
}

}  // namespace drover
