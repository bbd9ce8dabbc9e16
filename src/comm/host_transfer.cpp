#include "comm/host_transfer.h"

#include <algorithm>

namespace drover::comm {

HostTransfer::HostTransfer(HostTransport& transport, std::vector<P2pOp> sends, std::vector<P2pOp> receives,
                           std::shared_ptr<HostTransfer> after, std::function<void(HostTransfer&)> wait)
    : transport_(transport),
      sends_(std::move(sends)),
      receives_(std::move(receives)),
      after_(std::move(after)),
      wait_(std::move(wait)) {}

std::vector<HostTransfer::Message> HostTransfer::messages_of(const P2pOp& op) const {
  const size_t most_bytes = op.adds ? size_t{1} << 19 : transport_.largest_message();
  const size_t bytes = op.tensor.nbytes();
  std::vector<Message> messages;
  for (size_t done = 0; done < bytes; done += most_bytes) {
    messages.push_back({static_cast<int>(op.peer), op.tag, static_cast<char*>(op.tensor.data_ptr()) + done,
                        static_cast<int>(std::min(most_bytes, bytes - done))});
  }
  return messages;
}

void HostTransfer::begin() {
  is_started_ = true;
  for (const P2pOp& op : sends_) {
    for (const auto& [peer, tag, data, bytes] : messages_of(op)) {
      requests_.emplace_back(transport_.send(data, bytes, peer, tag), peer);
    }
  }
  for (const P2pOp& op : receives_) {
    for (const Message& message : messages_of(op)) {
      if (op.adds) {
        additions_.push_back(message);
        continue;
      }
      requests_.emplace_back(transport_.receive(message.data, message.bytes, message.peer, message.tag), message.peer);
    }
  }
}

bool HostTransfer::advance_addition() {
  if (additions_.empty()) return false;
  const Message& next = additions_.front();
  const size_t count = next.bytes / sizeof(float);
  if (addition_ == nullptr) {
    addend_.resize(std::max(addend_.size(), count));
    addition_ = transport_.receive(addend_.data(), next.bytes, next.peer, next.tag);
  }
  if (!transport_.is_complete(addition_)) return false;
  auto* const sums = reinterpret_cast<float*>(next.data);
  std::transform(sums, sums + count, addend_.begin(), sums, std::plus());
  additions_.pop_front();
  if (additions_.empty()) addend_ = std::vector<float>();
  return true;
}

bool HostTransfer::advance() {
  if (!is_started_) {
    if (after_ && !after_->is_done()) return false;
    begin();
    return true;
  }
  bool advanced = advance_addition();
  while (!requests_.empty() && transport_.is_complete(requests_.front().first)) {
    requests_.pop_front();
    advanced = true;
  }
  return advanced;
}

std::vector<int> HostTransfer::awaited_ranks() const {
  if (!is_started_) return after_ ? after_->awaited_ranks() : std::vector<int>();
  std::vector<int> ranks;
  if (!requests_.empty()) ranks.push_back(requests_.front().second);
  if (!additions_.empty()) ranks.push_back(additions_.front().peer);
  return ranks;
}

}  // namespace drover::comm
