#include "store/arena.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

#include "base/error.h"
#include "base/words.h"

namespace drover {
namespace {

constexpr size_t growth_step = size_t{64} << 20;
constexpr size_t largest_reservation = size_t{1} << 42;

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

}  // namespace

Arena::Arena() {
  // Under `ulimit -v`, leave a quarter of the addresses to everything else.
  rlimit addresses{};
  ::getrlimit(RLIMIT_AS, &addresses);
  for (reserved_ = std::min<size_t>(largest_reservation, addresses.rlim_cur / 4 * 3); reserved_ >= growth_step;
       reserved_ /= 2) {
    reserved_ -= reserved_ % growth_step;
    void* region = ::mmap(nullptr, reserved_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED) continue;
    base_ = static_cast<char*>(region);
#ifdef MADV_HUGEPAGE
    ::madvise(region, reserved_, MADV_HUGEPAGE);
#endif
    return;
  }
  throw RunError("No address space is left for tensors. Raise `ulimit -v`.");
}

Arena::~Arena() { ::munmap(base_, reserved_); }

void* Arena::allocate(size_t bytes) {
  bytes = round_up(std::max<size_t>(bytes, 1), alignment);
  const std::scoped_lock lock(mutex_);
  size_t offset = 0;
  if (const auto best_fit = gaps_by_size_.lower_bound({bytes, 0}); best_fit != gaps_by_size_.end()) {
    const size_t gap_bytes = best_fit->first;
    offset = best_fit->second;
    remove_gap(offset, gap_bytes);
    if (gap_bytes > bytes) add_gap(offset + bytes, gap_bytes - bytes);
  } else {
    offset = take_from_top(bytes);
  }
  live_.emplace(offset, bytes);
  return base_ + offset;
}

void Arena::release(void* pointer) {
  const std::scoped_lock lock(mutex_);
  size_t begin = static_cast<char*>(pointer) - base_;
  size_t end = begin + live_.extract(begin).mapped();
  if (const auto after = gaps_.find(end); after != gaps_.end()) {
    end += after->second;
    remove_gap(after->first, after->second);
  }
  if (auto before = gaps_.lower_bound(begin); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == begin) {
      begin = before->first;
      remove_gap(before->first, before->second);
    }
  }
  if (end == top_) {
    top_ = begin;
  } else {
    add_gap(begin, end - begin);
  }
}

size_t Arena::take_from_top(size_t bytes) {
  const size_t needed = round_up(top_ + bytes, growth_step);
  if (needed > writable_) {
    if (needed > reserved_ || ::mprotect(base_ + writable_, needed - writable_, PROT_READ | PROT_WRITE) != 0) {
      throw RunError(fmt::format(
          "Out of memory: {} more were needed on top of {}. Lower `micro_batch_size` or `sequence_len`, set "
          "`gradient_checkpointing: true`, or train a LoRA adapter.",
          format_bytes(static_cast<int64_t>(bytes)), format_bytes(static_cast<int64_t>(top_))));
    }
    writable_ = needed;
  }
  top_ += bytes;
  extent_ = std::max(extent_, top_);
  return top_ - bytes;
}

void Arena::add_gap(size_t offset, size_t bytes) {
  gaps_.emplace(offset, bytes);
  gaps_by_size_.emplace(bytes, offset);
}

void Arena::remove_gap(size_t offset, size_t bytes) {
  gaps_.erase(offset);
  gaps_by_size_.erase({bytes, offset});
}

}  // namespace drover
