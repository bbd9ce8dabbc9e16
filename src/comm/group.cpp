#include "comm/group.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/trace.h"
#include "comm/gpu_link.h"
#include "plan/mesh.h"

namespace drover {
namespace {

// Tags start again after this many parcels between two ranks, which keeps them below MPI's least upper bound.
constexpr int tags_in_a_channel = 32767 / Group::channels;

at::Tensor bytes_of(void* data, size_t size) { return at::from_blob(data, {static_cast<int64_t>(size)}, at::kByte); }

bool is_on_gpu(const std::vector<at::Tensor>& tensors) { return !tensors.empty() && !tensors.front().is_cpu(); }
bool is_on_gpu(const std::vector<Parcel>& parcels) { return !parcels.empty() && !parcels.front().tensor.is_cpu(); }

// Through copies, since an exchange that is given up may still write to its tensors.
void gather_bytes(const Group& group, const std::vector<at::Tensor>& places) {
  Group::Parts parts;
  for (const at::Tensor& place : places) parts.push_back({place.clone()});
  group.all_gather(parts).wait();
  for (size_t member = 0; member < places.size(); ++member) places[member].copy_(parts[member].front());
}

}  // namespace

void Pending::wait() {
  if (!exchange_) return;
  const TraceSpan span(SpanKind::wait, "other ranks");
  std::exchange(exchange_, nullptr)->wait();
}

Group::Group(Transport* transport, std::vector<int64_t> members, int64_t own_rank, int channel)
    : transport_(transport),
      members_(std::move(members)),
      rank_(std::ranges::find(members_, own_rank) - members_.begin()),
      channel_(channel),
      parcels_so_far_(std::make_shared<std::vector<int>>(2 * members_.size())) {}

std::vector<int64_t> Group::others() const {
  std::vector<int64_t> peers;
  for (int64_t step = 1; step < size(); ++step) peers.push_back((rank_ + step) % size());
  return peers;
}

const GpuLink& Group::gpu_link() const {
  TORCH_CHECK(gpu_link_ != nullptr, "a Group without a link was given tensors on a GPU");
  return *gpu_link_;
}

Pending Group::exchange(std::vector<Parcel> sends, std::vector<Parcel> receives, Pending after) const {
  if (is_on_gpu(sends) || is_on_gpu(receives)) {
    GpuLink::Work work;
    for (const Parcel& parcel : sends) work.calls.push_back({Collective::Kind::send, parcel.tensor, parcel.peer});
    for (const Parcel& parcel : receives) work.calls.push_back({Collective::Kind::receive, parcel.tensor, parcel.peer});
    return Pending(gpu_link().start(std::move(work), std::move(after.exchange_), starts_when_awaited_));
  }
  for (int direction = 0; std::vector<Parcel>* parcels : {&sends, &receives}) {
    std::erase_if(*parcels, [](const Parcel& parcel) { return parcel.tensor.numel() == 0; });
    for (Parcel& parcel : *parcels) {
      TORCH_CHECK(parcel.tensor.is_contiguous() && (!parcel.adds || parcel.tensor.scalar_type() == at::kFloat),
                  "Group::exchange was given ", parcel.tensor.dtype(), " with strides ", parcel.tensor.strides());
      int& count = parcels_so_far_->at(2 * parcel.peer + direction);
      parcel.tag = count * channels + channel_;
      parcel.peer = members_[parcel.peer];
      count = (count + 1) % tags_in_a_channel;
    }
    ++direction;
  }
  if (sends.empty() && receives.empty()) return after;
  return Pending(transport_->start(std::move(sends), std::move(receives), std::move(after.exchange_)));
}

Pending Group::all_gather(const Parts& parts, Pending after) const {
  if (size() > 1 && is_on_gpu(parts.front()))
    return Pending(gpu_link().start(gathering(parts), std::move(after.exchange_), starts_when_awaited_));
  std::vector<Parcel> sends, receives;
  for (const int64_t peer : others()) {
    for (const at::Tensor& own : parts[rank_]) sends.push_back({peer, own});
    for (const at::Tensor& theirs : parts[peer]) receives.push_back({peer, theirs});
  }
  return exchange(std::move(sends), std::move(receives), std::move(after));
}

Pending Group::reduce_scatter(const Parts& parts, const std::vector<at::Tensor>& sums, Pending after) const {
  if (size() > 1 && is_on_gpu(sums))
    return Pending(
        gpu_link().start(scattered_summing(parts, sums, rank_), std::move(after.exchange_), starts_when_awaited_));
  std::vector<Parcel> sends, receives;
  for (const int64_t peer : others()) {
    for (const at::Tensor& theirs : parts[peer]) sends.push_back({peer, theirs, true});
    for (const at::Tensor& sum : sums) receives.push_back({peer, sum, true});
  }
  return exchange(std::move(sends), std::move(receives), std::move(after));
}

Pending Group::all_reduce(const std::vector<at::Tensor>& tensors, Pending after) const {
  if (size() == 1) return after;
  if (is_on_gpu(tensors)) {
    GpuLink::Work work;
    for (const at::Tensor& tensor : tensors) work.calls.push_back({Collective::Kind::all_reduce, tensor});
    return Pending(gpu_link().start(std::move(work), std::move(after.exchange_), starts_when_awaited_));
  }
  Parts parts(size());
  for (int64_t member = 0; member < size(); ++member) {
    for (const at::Tensor& tensor : tensors) {
      const Range part = even_share(tensor.numel(), size(), member);
      parts[member].push_back(tensor.view(-1).narrow(0, part.first, part.count));
    }
  }
  return all_gather(parts, reduce_scatter(parts, parts[rank_], std::move(after)));
}

std::vector<std::vector<double>> Group::gather(const std::vector<double>& numbers) const {
  std::vector<std::vector<double>> all(size(), numbers);
  if (size() == 1) return all;
  std::vector<at::Tensor> places;
  places.reserve(all.size());
  for (std::vector<double>& row : all) places.push_back(bytes_of(row.data(), row.size() * sizeof(double)));
  gather_bytes(*this, places);
  return all;
}

std::vector<double> Group::sum(const std::vector<double>& numbers) const {
  std::vector<double> sums(numbers.size());
  for (const std::vector<double>& row : gather(numbers)) std::ranges::transform(sums, row, sums.begin(), std::plus());
  return sums;
}

double Group::max(double number) const { return std::ranges::max(gather(std::vector{number})).front(); }

std::vector<std::string> Group::gather(const std::string& text) const {
  if (size() == 1) return {text};
  std::vector<std::string> all;
  for (const auto& length : gather(std::vector{static_cast<double>(text.size())}))
    all.emplace_back(std::llround(length[0]), 0);
  all[rank_] = text;
  std::vector<at::Tensor> places;
  places.reserve(all.size());
  for (std::string& each : all) places.push_back(bytes_of(each.data(), each.size()));
  gather_bytes(*this, places);
  return all;
}

}  // namespace drover
