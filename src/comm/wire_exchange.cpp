#include "comm/wire_exchange.h"

#include <algorithm>

namespace drover {

WireExchange::WireExchange(Wire& wire, std::vector<Parcel> sends, std::vector<Parcel> receives,
                           std::shared_ptr<WireExchange> after, std::function<void(WireExchange&)> wait)
    : wire_(wire),
      sends_(std::move(sends)),
      receives_(std::move(receives)),
      after_(std::move(after)),
      wait_(std::move(wait)) {}

std::vector<WireExchange::Message> WireExchange::messages_of(const Parcel& parcel) const {
  const size_t most_bytes = parcel.adds ? size_t{1} << 19 : wire_.largest_message();
  const size_t bytes = parcel.tensor.nbytes();
  std::vector<Message> messages;
  for (size_t done = 0; done < bytes; done += most_bytes) {
    messages.push_back({static_cast<int>(parcel.peer), parcel.tag, static_cast<char*>(parcel.tensor.data_ptr()) + done,
                        static_cast<int>(std::min(most_bytes, bytes - done))});
  }
  return messages;
}

void WireExchange::begin() {
  is_started_ = true;
  for (const Parcel& parcel : sends_) {
    for (const auto& [peer, tag, data, bytes] : messages_of(parcel)) {
      requests_.emplace_back(wire_.send(data, bytes, peer, tag), peer);
    }
  }
  for (const Parcel& parcel : receives_) {
    for (const Message& message : messages_of(parcel)) {
      if (parcel.adds) {
        additions_.push_back(message);
        continue;
      }
      requests_.emplace_back(wire_.receive(message.data, message.bytes, message.peer, message.tag), message.peer);
    }
  }
}

bool WireExchange::advance_addition() {
  if (additions_.empty()) return false;
  const Message& next = additions_.front();
  const size_t count = next.bytes / sizeof(float);
  if (addition_ == nullptr) {
    addend_.resize(std::max(addend_.size(), count));
    addition_ = wire_.receive(addend_.data(), next.bytes, next.peer, next.tag);
  }
  if (!wire_.is_complete(addition_)) return false;
  auto* const sums = reinterpret_cast<float*>(next.data);
  std::transform(sums, sums + count, addend_.begin(), sums, std::plus());
  additions_.pop_front();
  if (additions_.empty()) addend_ = std::vector<float>();
  return true;
}

bool WireExchange::advance() {
  if (!is_started_) {
    if (after_ && !after_->is_done()) return false;
    begin();
    return true;
  }
  bool advanced = advance_addition();
  while (!requests_.empty() && wire_.is_complete(requests_.front().first)) {
    requests_.pop_front();
    advanced = true;
  }
  return advanced;
}

std::vector<int> WireExchange::awaited_ranks() const {
  if (!is_started_) return after_ ? after_->awaited_ranks() : std::vector<int>();
  std::vector<int> ranks;
  if (!requests_.empty()) ranks.push_back(requests_.front().second);
  if (!additions_.empty()) ranks.push_back(additions_.front().peer);
  return ranks;
}

}  // namespace drover
