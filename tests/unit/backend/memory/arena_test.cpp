#include "backend/memory/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/random.h"

namespace drover::backend {
namespace {

TEST(Arena, JoinsFreedNeighboursAndReusesThem) {
  Arena arena;
  void* first = arena.allocate(1024);
  void* second = arena.allocate(1024);
  arena.allocate(64);
  arena.release(first);
  arena.release(second);
  EXPECT_EQ(arena.allocate(2048), first);
  EXPECT_EQ(arena.take_peak_bytes(), 2048 + 64);
}

TEST(Arena, LiveBlocksAreAlignedAndNeverOverlap) {
  Arena arena;
  const RandomStream random(1, "arena");
  std::vector<std::span<unsigned char>> blocks(20);
  for (uint64_t round = 0; round < 2000; ++round) {
    const size_t slot = random.bits(2 * round) % blocks.size();
    if (!blocks[slot].empty()) {
      ASSERT_EQ(std::ranges::count(blocks[slot], slot), blocks[slot].size());
      arena.release(blocks[slot].data());
    }
    const size_t bytes = 1 + random.bits(2 * round + 1) % 3000;
    blocks[slot] = {static_cast<unsigned char*>(arena.allocate(bytes)), bytes};
    ASSERT_EQ(reinterpret_cast<uintptr_t>(blocks[slot].data()) % Arena::alignment, 0);
    std::ranges::fill(blocks[slot], slot);
  }
}

TEST(Arena, GivesBackThePagesOfGapsPastItsBoundAndNoOthers) {
  constexpr size_t page = Arena::page_bytes;
  Arena arena;
  arena.keep_at_most(8 * page);
  const std::span before(static_cast<char*>(arena.allocate(page / 2)), page / 2);
  void* gap = arena.allocate(4 * page);
  const std::span after(static_cast<char*>(arena.allocate(page / 2)), page / 2);
  std::ranges::fill(before, 1);
  std::ranges::fill(after, 1);
  arena.release(gap);
  EXPECT_EQ(arena.kept_bytes(), 5 * page);
  arena.allocate(6 * page);
  EXPECT_EQ(arena.kept_bytes(), 8 * page);
  EXPECT_EQ(std::ranges::count(before, 1) + std::ranges::count(after, 1), page);
}

TEST(Arena, StaysUsableAfterRunningOut) {
  Arena arena;
  EXPECT_THROW(arena.allocate(size_t{1} << 50), RunError);
  EXPECT_NE(arena.allocate(1), nullptr);
}

TEST(Arena, KnowsWhichMemoryWasNeverUsed) {
  Arena arena;
  void* const first = arena.allocate(1000);
  EXPECT_TRUE(arena.is_untouched(first));
  arena.release(first);
  EXPECT_FALSE(arena.is_untouched(arena.allocate(5000)));
  EXPECT_TRUE(arena.is_untouched(arena.allocate(10)));
}

}  // namespace
}  // namespace drover::backend
