#include "comm/group.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/trace.h"
#include "comm/gpu_buckets.h"
#include "comm/mesh.h"

namespace drover::comm {
namespace {

// Tags start again after this many messages between two ranks, which keeps them below MPI's least upper bound.
constexpr int tags_in_a_channel = 32767 / Group::channels;

at::Tensor bytes_of(void* data, size_t size) { return at::from_blob(data, {static_cast<int64_t>(size)}, at::kByte); }

bool is_on_gpu(const std::vector<at::Tensor>& tensors) { return !tensors.empty() && !tensors.front().is_cpu(); }
bool is_on_gpu(const std::vector<P2pOp>& p2p_ops) { return !p2p_ops.empty() && !p2p_ops.front().tensor.is_cpu(); }

// Through copies, since an exchange that is given up may still write to its tensors.
void gather_bytes(const Group& group, const std::vector<at::Tensor>& places) {
  Group::Parts parts;
  for (const at::Tensor& place : places) parts.push_back({place.clone()});
  group.all_gather(parts).wait();
  for (size_t member = 0; member < places.size(); ++member) places[member].copy_(parts[member].front());
}

}  // namespace

void Pending::wait() {
  if (!transfer_) return;
  const TraceSpan span(SpanKind::wait, "other ranks");
  std::exchange(transfer_, nullptr)->wait();
}

Group::Group(Transport* transport, std::vector<int64_t> members, int64_t own_rank, int channel)
    : transport_(transport),
      members_(std::move(members)),
      rank_(std::ranges::find(members_, own_rank) - members_.begin()),
      channel_(channel),
      messages_so_far_(std::make_shared<std::vector<int>>(2 * members_.size())) {}

Group Group::without_peers(int64_t size, int64_t rank) {
  std::vector<int64_t> members(size);
  std::iota(members.begin(), members.end(), 0);
  return {nullptr, std::move(members), rank, 0};
}

std::vector<int64_t> Group::others() const {
  std::vector<int64_t> peers;
  for (int64_t step = 1; step < size(); ++step) peers.push_back((rank_ + step) % size());
  return peers;
}

const GpuLink& Group::gpu_link() const {
  TORCH_CHECK(gpu_link_ != nullptr, "a Group without a link was given tensors on a GPU");
  return *gpu_link_;
}

Traffic Group::take_traffic() const { return std::exchange(*traffic_, {}); }

Pending Group::only_count(const std::vector<at::Tensor>& sent, double times, Pending after) const {
  if (size() == 1) return after;
  ++traffic_->calls;
  for (const at::Tensor& tensor : sent) traffic_->bytes += times * static_cast<double>(tensor.nbytes());
  return after;
}

Pending Group::send_receive(std::vector<P2pOp> sends, std::vector<P2pOp> receives, Pending after) const {
  if (!has_peers()) {
    std::vector<at::Tensor> sent(sends.size());
    std::ranges::transform(sends, sent.begin(), &P2pOp::tensor);
    return only_count(sent, 1, std::move(after));
  }
  if (is_on_gpu(sends) || is_on_gpu(receives)) {
    GpuLink::Work work;
    for (const P2pOp& op : sends) work.calls.push_back({backend::Collective::Kind::send, op.tensor, op.peer});
    for (const P2pOp& op : receives) work.calls.push_back({backend::Collective::Kind::receive, op.tensor, op.peer});
    return Pending(gpu_link().start(std::move(work), std::move(after.transfer_), starts_when_awaited_));
  }
  for (int direction = 0; std::vector<P2pOp>* p2p_ops : {&sends, &receives}) {
    std::erase_if(*p2p_ops, [](const P2pOp& op) { return op.tensor.numel() == 0; });
    for (P2pOp& op : *p2p_ops) {
      TORCH_CHECK(op.tensor.is_contiguous() && (!op.adds || op.tensor.scalar_type() == at::kFloat),
                  "Group::send_receive was given ", op.tensor.dtype(), " with strides ", op.tensor.strides());
      int& count = messages_so_far_->at(2 * op.peer + direction);
      op.tag = count * channels + channel_;
      op.peer = members_[op.peer];
      count = (count + 1) % tags_in_a_channel;
    }
    ++direction;
  }
  if (sends.empty() && receives.empty()) return after;
  return Pending(transport_->start(std::move(sends), std::move(receives), std::move(after.transfer_)));
}

Pending Group::all_gather(const Parts& parts, Pending after) const {
  if (!has_peers()) return only_count(parts[rank_], static_cast<double>(size() - 1), std::move(after));
  if (is_on_gpu(parts.front()))
    return Pending(gpu_link().start(gathering(parts, rank_), std::move(after.transfer_), starts_when_awaited_));
  std::vector<P2pOp> sends, receives;
  for (const int64_t peer : others()) {
    for (const at::Tensor& own : parts[rank_]) sends.push_back({peer, own});
    for (const at::Tensor& theirs : parts[peer]) receives.push_back({peer, theirs});
  }
  return send_receive(std::move(sends), std::move(receives), std::move(after));
}

Pending Group::reduce_scatter(const Parts& parts, const std::vector<at::Tensor>& sums, Pending after) const {
  if (!has_peers()) return only_count(sums, static_cast<double>(size() - 1), std::move(after));
  if (is_on_gpu(sums))
    return Pending(gpu_link().start(scattered_summing(parts, sums, rank_, sum_type_), std::move(after.transfer_),
                                    starts_when_awaited_));
  std::vector<P2pOp> sends, receives;
  for (const int64_t peer : others()) {
    for (const at::Tensor& theirs : parts[peer]) sends.push_back({peer, theirs, true});
    for (const at::Tensor& sum : sums) receives.push_back({peer, sum, true});
  }
  return send_receive(std::move(sends), std::move(receives), std::move(after));
}

Pending Group::all_reduce(const std::vector<at::Tensor>& tensors, Pending after) const {
  if (!has_peers()) return only_count(tensors, 2 - 2 / static_cast<double>(size()), std::move(after));
  if (is_on_gpu(tensors))
    return Pending(gpu_link().start(summing(tensors, sum_type_), std::move(after.transfer_), starts_when_awaited_));
  Parts parts(size());
  for (int64_t member = 0; member < size(); ++member) {
    for (const at::Tensor& tensor : tensors) {
      const Range part = even_split(tensor.numel(), size(), member);
      parts[member].push_back(tensor.view(-1).narrow(0, part.first, part.count));
    }
  }
  return all_gather(parts, reduce_scatter(parts, parts[rank_], std::move(after)));
}

std::vector<std::vector<double>> Group::gather(const std::vector<double>& numbers) const {
  std::vector<std::vector<double>> all(size(), numbers);
  if (!has_peers()) return all;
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

std::string Group::scatter(const std::function<std::string(int64_t)>& text_for) const {
  if (!leads()) {
    const at::Tensor length = at::empty({1}, at::kLong);
    send_receive({}, {{0, length}}).wait();
    const at::Tensor bytes = at::empty({length.item<int64_t>()}, at::kByte);
    send_receive({}, {{0, bytes}}).wait();
    return {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()};
  }
  // One text is made while the one before it travels.
  Pending sending;
  for (const int64_t peer : others()) {
    std::string text = text_for(peer);
    const at::Tensor length = at::empty({1}, at::kLong).fill_(std::ssize(text));
    sending.wait();
    sending = send_receive({{peer, length}, {peer, bytes_of(text.data(), text.size()).clone()}}, {});
  }
  sending.wait();
  return {};
}

}  // namespace drover::comm
