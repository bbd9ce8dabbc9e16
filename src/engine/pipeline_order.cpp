#include "engine/pipeline_order.h"

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "base/range.h"

namespace drover::engine {
namespace {

using Kind = PipelineEvent::Kind;

// The stage that takes the result of `pass`, or that gives its input, if that is another.
std::optional<int64_t> neighbour(const PipelineShape& shape, const PipelineEvent& pass, bool of_result) {
  const int64_t stage = pass.stage + (of_result != pass.is_backward ? 1 : -1);
  const int64_t first = pass.is_backward ? shape.first_with_backward : 0;
  return stage >= first && stage < shape.stages ? std::optional(stage) : std::nullopt;
}

// Micro-batches go through a rank's stages in groups of one for each rank. A last group that is not full has gaps.
std::vector<PipelineEvent> passes_of(const PipelineShape& shape, int64_t rank) {
  const int64_t ranks = shape.ranks, own_stages = shape.stages / ranks;
  const int64_t count = ranks * divide_rounding_up(shape.micro_batches, ranks) * own_stages;
  const int64_t lead = own_stages == 1 ? ranks - 1 - rank : 2 * (ranks - 1 - rank) + (own_stages - 1) * ranks;
  std::vector<PipelineEvent> passes;
  const auto add = [&](int64_t turn, bool is_backward) {
    const int64_t micro_batch = turn / (ranks * own_stages) * ranks + turn % ranks, lap = turn / ranks % own_stages;
    const int64_t stage = (is_backward ? own_stages - 1 - lap : lap) * ranks + rank;
    if (micro_batch < shape.micro_batches && (!is_backward || stage >= shape.first_with_backward))
      passes.push_back({Kind::compute, is_backward, stage, micro_batch});
  };
  for (int64_t turn = 0; turn < count + lead; ++turn) {
    if (turn < count) add(turn, false);
    if (turn >= lead) add(turn - lead, true);
  }
  return passes;
}

struct TimedPass {
  int64_t end = 0;
  PipelineEvent pass;
};

// The passes of all ranks in the order in which they would end, if a backward pass took twice as long as a forward one.
std::vector<TimedPass> simulate(const PipelineShape& shape) {
  std::vector<std::vector<PipelineEvent>> left(shape.ranks);
  for (int64_t rank = 0; rank < shape.ranks; ++rank) {
    left[rank] = passes_of(shape, rank);
    std::ranges::reverse(left[rank]);
  }
  std::vector<int64_t> ends(2 * shape.stages * shape.micro_batches), clocks(shape.ranks);
  const auto end_of = [&](const PipelineEvent& pass, int64_t stage) -> int64_t& {
    return ends[2 * (pass.micro_batch * shape.stages + stage) + (pass.is_backward ? 1 : 0)];
  };
  std::vector<TimedPass> timed;
  while (!std::ranges::all_of(left, &std::vector<PipelineEvent>::empty)) {
    const size_t before = timed.size();
    for (int64_t rank = 0; rank < shape.ranks; ++rank) {
      for (; !left[rank].empty(); left[rank].pop_back()) {
        const PipelineEvent& pass = left[rank].back();
        const std::optional<int64_t> source = neighbour(shape, pass, false);
        if (source && end_of(pass, *source) == 0) break;
        clocks[rank] = std::max(clocks[rank], source ? end_of(pass, *source) : 0) + (pass.is_backward ? 2 : 1);
        timed.push_back({end_of(pass, pass.stage) = clocks[rank], pass});
      }
    }
    if (timed.size() == before) throw std::logic_error("pipeline_order: the ranks would wait for each other");
  }
  std::ranges::stable_sort(timed, {}, &TimedPass::end);
  return timed;
}

}  // namespace

// A GPU works through its transfers in order, and each needs both of its ranks. 1F1B pairs them up by itself. For the
// interleaved schedule, every rank starts its transfers in the order of one simulation, so no two can block each other.
std::vector<PipelineEvent> pipeline_order(const PipelineShape& shape, int64_t rank) {
  std::vector<PipelineEvent> events;
  const auto add = [&](Kind kind, const PipelineEvent& pass, int64_t stage) {
    events.push_back({kind, pass.is_backward, stage, pass.micro_batch});
  };
  const auto add_own = [&](const PipelineEvent& pass) {
    events.push_back(pass);
    if (neighbour(shape, pass, true)) add(Kind::send, pass, pass.stage);
  };
  if (shape.stages == shape.ranks) {
    for (const PipelineEvent& pass : passes_of(shape, rank)) {
      if (neighbour(shape, pass, false)) add(Kind::receive, pass, pass.stage);
      add_own(pass);
    }
    return events;
  }
  for (const auto& [end, pass] : simulate(shape)) {
    const std::optional<int64_t> taker = neighbour(shape, pass, true);
    if (pass.stage % shape.ranks == rank) add_own(pass);
    if (taker && *taker % shape.ranks == rank) add(Kind::receive, pass, *taker);
  }
  return events;
}

}  // namespace drover::engine
