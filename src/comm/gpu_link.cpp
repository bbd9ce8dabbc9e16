#include "comm/gpu_link.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>

namespace drover::comm {

class GpuLink::Queued final : public Transfer {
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
    if (const auto& [from, to] = work.copies_before; !from.empty()) at::_foreach_copy_(to, from);
    communicator_->start(work.calls);
    if (const auto& [from, to] = work.copies_after; !from.empty()) at::_foreach_copy_(to, from);
    if (const auto& [from, to] = work.additions_after; !from.empty()) at::_foreach_add_(to, from);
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

std::shared_ptr<Transfer> GpuLink::start(Work work, std::shared_ptr<Transfer> after, bool only_when_awaited) const {
  std::erase_if(work.calls, [](const backend::Collective& call) { return call.tensor.numel() == 0; });
  if (work.calls.empty()) return after;
  for (const backend::Collective& call : work.calls)
    TORCH_CHECK(call.tensor.is_contiguous() && !call.tensor.is_cpu(), "GpuLink::start was given strides ",
                call.tensor.strides(), " on ", call.tensor.device());
  const auto queued =
      std::make_shared<Queued>(*this, std::move(work), std::static_pointer_cast<Queued>(std::move(after)));
  if (!only_when_awaited) queued->launch();
  return queued;
}

}  // namespace drover::comm
