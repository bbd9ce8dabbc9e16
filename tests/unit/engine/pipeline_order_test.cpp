#include "engine/pipeline_order.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace drover::engine {
namespace {

using Kind = PipelineEvent::Kind;

// Runs all ranks with the strictest transfers: a send and its receive must both be next. Returns the passes done.
int64_t passes_done(const PipelineShape& shape) {
  std::vector<std::deque<PipelineEvent>> left;
  for (int64_t rank = 0; rank < shape.ranks; ++rank) {
    const std::vector<PipelineEvent> events = pipeline_order(shape, rank);
    left.emplace_back(events.begin(), events.end());
  }
  std::set<std::tuple<bool, int64_t, int64_t>> received;
  int64_t done = 0;
  for (bool advanced = true; std::exchange(advanced, false);) {
    for (std::deque<PipelineEvent>& own : left) {
      if (own.empty() || own.front().kind == Kind::receive) continue;
      const auto [kind, is_backward, stage, batch] = own.front();
      if (kind == Kind::compute) {
        const bool needs_input = stage != (is_backward ? shape.stages - 1 : 0);
        EXPECT_EQ(received.erase({is_backward, stage, batch}), needs_input ? 1 : 0);
        ++done;
      } else {
        const int64_t next = stage + (is_backward ? -1 : 1);
        std::deque<PipelineEvent>& other = left[next % shape.ranks];
        if (other.empty() || other.front().kind != Kind::receive || other.front().is_backward != is_backward ||
            other.front().stage != next || other.front().micro_batch != batch)
          continue;
        received.insert({is_backward, next, batch});
        other.pop_front();
      }
      own.pop_front();
      advanced = true;
    }
  }
  return done;
}

TEST(InterleavedPipeline, NeverBlocksWhateverTheNumberOfMicroBatches) {
  for (const int64_t ranks : {2, 3, 4, 8}) {
    for (const int64_t stages : {2 * ranks, 3 * ranks}) {
      for (int64_t batches = 1; batches <= 3 * ranks + 1; ++batches) {
        for (const int64_t first_with_backward : {int64_t{0}, ranks + 1, stages}) {
          EXPECT_EQ(passes_done({ranks, stages, batches, first_with_backward}),
                    batches * (2 * stages - first_with_backward))
              << ranks << " ranks, " << stages << " stages, " << batches << " micro-batches";
        }
      }
    }
  }
}

// A forward pass through all of a rank's stages takes 12 units of time, and a backward pass 24.
int64_t duration(const PipelineShape& shape) {
  std::vector<std::deque<PipelineEvent>> left;
  for (int64_t rank = 0; rank < shape.ranks; ++rank) {
    const std::vector<PipelineEvent> events = pipeline_order(shape, rank);
    std::ranges::copy_if(events, std::back_inserter(left.emplace_back()),
                         [](const PipelineEvent& it) { return it.kind == Kind::compute; });
  }
  std::map<std::tuple<bool, int64_t, int64_t>, int64_t> ends;
  std::vector<int64_t> clocks(shape.ranks);
  while (!left.front().empty()) {
    for (int64_t rank = 0; rank < shape.ranks; ++rank) {
      if (left[rank].empty()) continue;
      const auto [kind, is_backward, stage, batch] = left[rank].front();
      const std::tuple input{is_backward, stage + (is_backward ? 1 : -1), batch};
      if (stage != (is_backward ? shape.stages - 1 : 0) && !ends.contains(input)) continue;
      clocks[rank] = std::max(clocks[rank], ends[input]) + (is_backward ? 24 : 12) * shape.ranks / shape.stages;
      ends[{is_backward, stage, batch}] = clocks[rank];
      left[rank].pop_front();
    }
  }
  return clocks.front();
}

TEST(InterleavedPipeline, DividesTheBubbleByTheStagesOfARank) {
  for (const int64_t own_stages : {1, 2, 3}) EXPECT_EQ(duration({4, 4 * own_stages, 8}), 8 * 36 + 3 * 36 / own_stages);
}

}  // namespace
}  // namespace drover::engine
