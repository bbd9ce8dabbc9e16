// Some ranks, and the collectives among them. All must make the same calls in the same order. Sums are fp32 by default,
// and on CPUs in a fixed order, so the same layout gives bit-identical results. A group of one needs no transport, and
// its calls cost nothing.
#pragma once

#include <functional>
#include <string>

#include "comm/transport.h"

namespace drover::comm {

class GpuLink;

// Work in the background. Its tensors must not be used until it has been waited for.
class Pending {
 public:
  Pending() = default;

  bool is_under_way() const { return transfer_ != nullptr; }
  void wait();

 private:
  friend class Group;
  explicit Pending(std::shared_ptr<Transfer> exchange) : transfer_(std::move(exchange)) {}

  std::shared_ptr<Transfer> transfer_;
};

// What a member of a group without peers would have sent.
struct Traffic {
  double bytes = 0;
  int64_t calls = 0;
};

class Group {
 public:
  // For each member, the tensors that are its part.
  using Parts = std::vector<std::vector<at::Tensor>>;
  static constexpr int channels = 5;

  Group() = default;
  // `members` are ranks of the job. Two groups that share two ranks need different channels.
  Group(Transport* transport, std::vector<int64_t> members, int64_t own_rank, int channel);

  // For a dry run: a member whose calls return at once, and whose peers report the same numbers as it does.
  static Group without_peers(int64_t size, int64_t rank);

  Traffic take_traffic() const;  // Of such a member, since the last call.

  int64_t size() const { return std::ssize(members_); }
  int64_t rank() const { return rank_; }  // Within the group.
  bool leads() const { return rank_ == 0; }

  const std::vector<int64_t>& members() const { return members_; }

  // Tensors on a GPU need one. Job::on_gpus sets it.
  void set_gpu_link(std::shared_ptr<GpuLink> link) { gpu_link_ = std::move(link); }
  // On GPUs, what is summed may travel as bf16. Then tensors of that type can be summed too.
  void sum_as_bf16() { sum_type_ = at::kBFloat16; }
  at::ScalarType sum_type() const { return sum_type_; }
  // For members that come to a collective far apart in time: a GPU that waited in it might hold up what the others
  // need.
  void start_on_gpus_when_awaited() { starts_when_awaited_ = true; }

  // Peers are ranks within the group, and never this one.
  Pending send_receive(std::vector<P2pOp> sends, std::vector<P2pOp> receives, Pending after = {}) const;

  // Each fills in the others' parts with what their owners have.
  Pending all_gather(const Parts& parts, Pending after = {}) const;
  // Each adds to `sums` what the others have for its part. Its own part of `parts` may be overwritten.
  Pending reduce_scatter(const Parts& parts, const std::vector<at::Tensor>& sums, Pending after = {}) const;
  // In place. All get the same bits.
  Pending all_reduce(const std::vector<at::Tensor>& tensors, Pending after = {}) const;

  // These wait, and give every member the same.
  std::vector<std::vector<double>> gather(const std::vector<double>& numbers) const;
  std::vector<double> sum(const std::vector<double>& numbers) const;
  double max(double number) const;
  bool any(bool truth) const { return max(truth ? 1 : 0) > 0; }
  void barrier() const { gather(std::vector{0.0}); }
  std::vector<std::string> gather(const std::string& text) const;
  // The leader sends each other member `text_for(member)`, and gets nothing itself.
  std::string scatter(const std::function<std::string(int64_t)>& text_for) const;
  std::string from_leader(const std::string& text) const { return gather(leads() ? text : "").front(); }

 private:
  // Starts after this rank, so that the members do not all turn to the same one first.
  std::vector<int64_t> others() const;

  bool has_peers() const { return transport_ != nullptr && size() > 1; }
  const GpuLink& gpu_link() const;
  Pending only_count(const std::vector<at::Tensor>& sent, double times, Pending after) const;

  Transport* transport_ = nullptr;
  std::shared_ptr<GpuLink> gpu_link_;
  bool starts_when_awaited_ = false;
  at::ScalarType sum_type_ = at::kFloat;
  std::shared_ptr<Traffic> traffic_ = std::make_shared<Traffic>();  // Copies of the group share it.
  std::vector<int64_t> members_ = {0};
  int64_t rank_ = 0;
  int channel_ = 0;
  std::shared_ptr<std::vector<int>> messages_so_far_;  // To and from each member. Copies of the group share it.
};

}  // namespace drover::comm
