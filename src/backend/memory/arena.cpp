#include "backend/memory/arena.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/free_memory.h"
#include "base/words.h"

namespace drover::backend {
namespace {

constexpr size_t growth_step = size_t{64} << 20;
constexpr int64_t largest_reservation = int64_t{1} << 42;

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

}  // namespace

Arena::Arena() {
  for (reserved_ = std::clamp<int64_t>(addresses_for_tensors().value_or(largest_reservation), 0, largest_reservation);
       reserved_ >= growth_step; reserved_ /= 2) {
    reserved_ -= reserved_ % growth_step;
    void* region = ::mmap(nullptr, reserved_ + page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED) continue;
    mapping_ = static_cast<char*>(region);
    base_ = mapping_ + (page_bytes - reinterpret_cast<uintptr_t>(region) % page_bytes) % page_bytes;
#ifdef MADV_HUGEPAGE
    ::madvise(base_, reserved_, MADV_HUGEPAGE);
#endif
    return;
  }
  throw RunError("No address space is left for tensors. Raise `ulimit -v`.");
}

Arena::~Arena() { ::munmap(mapping_, reserved_ + page_bytes); }

void* Arena::allocate(size_t bytes) {
  bytes = round_up(std::max<size_t>(bytes, 1), alignment);
  const std::scoped_lock lock(mutex_);
  const size_t offset = blocks_.take(bytes);
  if (!make_writable(offset + bytes)) {
    blocks_.give_back(offset);
    throw RunError(fmt::format("Out of memory: the system refused {} more on top of {}. Set a lower `memory_limit`.",
                               format_bytes(static_cast<int64_t>(bytes)),
                               format_bytes(static_cast<int64_t>(live_bytes_))));
  }
  untouched_ = offset >= ever_used_ ? base_ + offset : nullptr;
  ever_used_ = std::max(ever_used_, offset + bytes);
  live_bytes_ += bytes;
  peak_bytes_ = std::max(peak_bytes_, live_bytes_);

  const size_t kept_before = kept_pages_;
  for (size_t page = offset / page_bytes; page * page_bytes < offset + bytes; ++page) {
    if (!is_kept_[page]) ++kept_pages_;
    is_kept_[page] = true;
  }
  if (kept_pages_ > std::max(kept_before, most_pages_)) return_spare_pages();
  return base_ + offset;
}

void Arena::release(void* pointer) {
  const std::scoped_lock lock(mutex_);
  live_bytes_ -= blocks_.give_back(static_cast<char*>(pointer) - base_);
}

bool Arena::is_untouched(const void* block) {
  const std::scoped_lock lock(mutex_);
  return block != nullptr && block == untouched_;
}

size_t Arena::take_peak_bytes() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(peak_bytes_, live_bytes_);
}

bool Arena::make_writable(size_t end) {
  const size_t writable = is_kept_.size() * page_bytes;
  const size_t needed = round_up(end, growth_step);
  if (needed <= writable) return true;
  if (needed > reserved_ || ::mprotect(base_ + writable, needed - writable, PROT_READ | PROT_WRITE) != 0) return false;
  is_kept_.resize(needed / page_bytes);
  return true;
}

void Arena::return_spare_pages() {
  return_pages_within(blocks_.top(), is_kept_.size() * page_bytes);
  for (const auto& [offset, bytes] : std::views::reverse(blocks_.gaps())) return_pages_within(offset, offset + bytes);
}

// From the end, since blocks are cut from the start of a gap.
void Arena::return_pages_within(size_t begin, size_t end) {
  const size_t first = round_up(begin, page_bytes) / page_bytes;
  for (size_t page = end / page_bytes; page > first && kept_pages_ > most_pages_;) {
    if (!is_kept_[--page]) continue;
    ::madvise(base_ + page * page_bytes, page_bytes, MADV_DONTNEED);
    is_kept_[page] = false;
    --kept_pages_;
  }
}

}  // namespace drover::backend
