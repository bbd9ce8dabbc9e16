#include "comm/gpu_buckets.h"

namespace drover::comm {
namespace {

using Kind = backend::Collective::Kind;

bool follows(const at::Tensor& earlier, const at::Tensor& later) {
  return later.is_alias_of(earlier) && later.storage_offset() == earlier.storage_offset() + earlier.numel();
}

// The members' parts at `index` as one tensor, or undefined unless they are equal and neighbours.
at::Tensor joined(const Group::Parts& parts, size_t index) {
  const at::Tensor& first = parts.front().at(index);
  for (size_t member = 1; member < parts.size(); ++member) {
    const at::Tensor& part = parts[member].at(index);
    if (part.numel() != first.numel() || !follows(parts[member - 1][index], part)) return {};
  }
  return first.as_strided({std::ssize(parts) * first.numel()}, {1});
}

// [members, elements]: for each member, its parts of some of the tensors, one after another. It depends only on sizes,
// so all members lay it out alike.
class Bucket {
 public:
  Bucket(const Group::Parts& parts, at::ScalarType type) : parts_(parts), starts_(parts.front().size()) {
    constexpr size_t small_bytes = 1 << 20;
    int64_t width = 0, count = 0;
    bool converts = false;
    for (size_t index = 0; index < starts_.size(); ++index) {
      const at::Tensor& largest =
          (*std::ranges::max_element(parts, {}, [&](const auto& own) { return own[index].numel(); }))[index];
      converts = converts || largest.scalar_type() != type;
      if (largest.scalar_type() == type && largest.nbytes() * parts.size() >= small_bytes) continue;
      starts_[index] = std::exchange(width, width + largest.numel());
      ++count;
    }
    if (count * std::ssize(parts) > 1 || converts) {
      all_ = parts.front().front().new_zeros({std::ssize(parts), width}, type);
    } else {
      std::ranges::fill(starts_, std::nullopt);
    }
  }

  bool has(size_t index) const { return starts_[index].has_value(); }
  at::Tensor place(int64_t member, size_t index) const {
    return all_[member].narrow(0, *starts_[index], parts_[member][index].numel());
  }
  void add_call(Kind kind, GpuLink::Work& work) const {
    if (all_.defined()) work.calls.push_back({kind, all_});
  }

 private:
  const Group::Parts& parts_;
  std::vector<std::optional<int64_t>> starts_;
  at::Tensor all_;
};

}  // namespace

GpuLink::Work gathering(const Group::Parts& parts, int64_t own_rank) {
  GpuLink::Work work;
  const Bucket bucket(parts, parts.front().front().scalar_type());
  bucket.add_call(Kind::all_gather, work);
  for (size_t index = 0; index < parts.front().size(); ++index) {
    if (const at::Tensor whole = bucket.has(index) ? at::Tensor() : joined(parts, index); whole.defined()) {
      work.calls.push_back({Kind::all_gather, whole});
      continue;
    }
    for (int64_t member = 0; member < std::ssize(parts); ++member) {
      const at::Tensor& part = parts[member][index];
      if (!bucket.has(index)) {
        work.calls.push_back({Kind::broadcast, part, member});
      } else if (member == own_rank) {
        work.copies_before.add(part, bucket.place(member, index));
      } else {
        work.copies_after.add(bucket.place(member, index), part);
      }
    }
  }
  return work;
}

// A member's own place in the bucket stays zero, so that what it has summed so far is never rounded.
GpuLink::Work scattered_summing(const Group::Parts& parts, const std::vector<at::Tensor>& sums, int64_t own_rank,
                                at::ScalarType sent_type) {
  GpuLink::Work work;
  const Bucket bucket(parts, sent_type);
  bucket.add_call(Kind::reduce_scatter, work);
  for (size_t index = 0; index < sums.size(); ++index) {
    if (const at::Tensor whole = bucket.has(index) ? at::Tensor() : joined(parts, index); whole.defined()) {
      work.calls.push_back({Kind::reduce_scatter, whole});
      const at::Tensor& own = parts[own_rank].at(index);
      if (own.is_alias_of(sums[index]) && own.storage_offset() == sums[index].storage_offset()) continue;
      work.copies_before.add(sums[index], own);
      work.copies_after.add(own, sums[index]);
      continue;
    }
    for (int64_t member = 0; member < std::ssize(parts); ++member) {
      if (!bucket.has(index)) {
        work.calls.push_back({Kind::reduce, member == own_rank ? sums[index] : parts[member][index], member});
      } else if (member == own_rank) {
        work.additions_after.add(bucket.place(member, index), sums[index]);
      } else {
        work.copies_before.add(parts[member][index], bucket.place(member, index));
      }
    }
  }
  return work;
}

GpuLink::Work summing(const std::vector<at::Tensor>& tensors, at::ScalarType sent_type) {
  // Neighbours are joined. Empty tensors may lie anywhere, and are left out.
  Group::Parts runs(1);
  for (const at::Tensor& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    if (!runs[0].empty() && follows(runs[0].back(), tensor)) {
      runs[0].back() = runs[0].back().as_strided({runs[0].back().numel() + tensor.numel()}, {1});
    } else {
      runs[0].push_back(tensor);
    }
  }
  GpuLink::Work work;
  if (runs[0].empty()) return work;
  const Bucket bucket(runs, sent_type);
  bucket.add_call(Kind::all_reduce, work);
  for (size_t index = 0; const at::Tensor& run : runs[0]) {
    if (bucket.has(index)) {
      work.copies_before.add(run, bucket.place(0, index));
      work.copies_after.add(bucket.place(0, index), run);
    } else {
      work.calls.push_back({Kind::all_reduce, run});
    }
    ++index;
  }
  return work;
}

}  // namespace drover::comm
