#include "comm/mpi_exchange.h"

#include <algorithm>

namespace drover {

MpiExchange::MpiExchange(std::vector<Parcel> sends, std::vector<Parcel> receives, std::shared_ptr<MpiExchange> after,
                         std::function<void(MpiExchange&)> wait)
    : sends_(std::move(sends)), receives_(std::move(receives)), after_(std::move(after)), wait_(std::move(wait)) {}

std::vector<MpiExchange::Message> MpiExchange::messages_of(const Parcel& parcel) {
  const size_t most_bytes = size_t{1} << (parcel.adds ? 19 : 26);
  const size_t bytes = parcel.tensor.nbytes();
  std::vector<Message> messages;
  for (size_t done = 0; done < bytes; done += most_bytes) {
    messages.push_back({static_cast<int>(parcel.peer), parcel.tag, static_cast<char*>(parcel.tensor.data_ptr()) + done,
                        static_cast<int>(std::min(most_bytes, bytes - done))});
  }
  return messages;
}

void MpiExchange::begin() {
  is_started_ = true;
  for (const Parcel& parcel : sends_) {
    for (const auto& [peer, tag, data, bytes] : messages_of(parcel)) {
      mpi().isend(data, bytes, mpi().byte, peer, tag, mpi().world, &requests_.emplace_back(nullptr, peer).first);
    }
  }
  for (const Parcel& parcel : receives_) {
    for (const Message& message : messages_of(parcel)) {
      if (parcel.adds) {
        additions_.push_back(message);
        continue;
      }
      mpi().irecv(message.data, message.bytes, mpi().byte, message.peer, message.tag, mpi().world,
                  &requests_.emplace_back(nullptr, message.peer).first);
    }
  }
}

bool MpiExchange::advance_addition() {
  if (additions_.empty()) return false;
  const Message& next = additions_.front();
  const size_t count = next.bytes / sizeof(float);
  if (addition_ == nullptr) {
    addend_.resize(std::max(addend_.size(), count));
    mpi().irecv(addend_.data(), next.bytes, mpi().byte, next.peer, next.tag, mpi().world, &addition_);
  }
  if (!mpi().is_complete(addition_)) return false;
  auto* const sums = reinterpret_cast<float*>(next.data);
  std::transform(sums, sums + count, addend_.begin(), sums, std::plus());
  additions_.pop_front();
  if (additions_.empty()) addend_ = std::vector<float>();
  return true;
}

bool MpiExchange::advance() {
  if (!is_started_) {
    if (after_ && !after_->is_done()) return false;
    begin();
    return true;
  }
  bool advanced = advance_addition();
  while (!requests_.empty() && mpi().is_complete(requests_.front().first)) {
    requests_.pop_front();
    advanced = true;
  }
  return advanced;
}

std::vector<int> MpiExchange::awaited_ranks() const {
  if (!is_started_) return after_ ? after_->awaited_ranks() : std::vector<int>();
  std::vector<int> ranks;
  if (!requests_.empty()) ranks.push_back(requests_.front().second);
  if (!additions_.empty()) ranks.push_back(additions_.front().peer);
  return ranks;
}

}  // namespace drover
