// How the optimizer goes through the store's trained parameters.
#include <utility>

#include "params/store.h"

namespace drover::params {
namespace {

using BufferViews = std::vector<backend::BufferView>;

// Visits each chunk while the next one arrives and the last one leaves.
void sweep(const std::vector<Chunk>& chunks, const std::function<BufferViews(const Chunk&)>& open,
           const std::function<void(const Chunk&, BufferViews&)>& visit) {
  BufferViews last;
  BufferViews next = chunks.empty() ? BufferViews() : open(chunks.front());
  for (size_t index = 0; index < chunks.size(); ++index) {
    BufferViews current = std::exchange(next, index + 1 < chunks.size() ? open(chunks[index + 1]) : BufferViews());
    visit(chunks[index], current);
    for (backend::BufferView& view : last) view.close();
    last = std::move(current);
  }
  for (backend::BufferView& view : last) view.close();
}

// The rows that another tensor-parallel rank has too, and counts.
bool is_counted_elsewhere(const Placement& placement, const Chunk& chunk) {
  return !placement.leads_kv_replicas && placement.shared_rows.contains(chunk.first_row);
}

}  // namespace

// Whether `next` starts where `run` ends in every buffer, and is updated and counted in the same way.
bool Store::continues(const Chunk& run, const Chunk& next) const {
  const Parameter &first = table_[run.id], &second = table_[next.id];
  const auto treatment = [&](const Parameter& parameter, const Chunk& chunk) {
    return std::tuple(parameter.unit, parameter.policy.is_in_compute_type, parameter.policy.decays,
                      parameter.rate_factor, slots_of(*options_.optimizer, parameter), parameter.placement.copies,
                      is_counted_elsewhere(parameter.placement, chunk));
  };
  if (treatment(first, run) != treatment(second, next) || takes_muon(*options_.optimizer, first)) return false;
  const auto follows = [&](const auto& offset_of) {
    const auto start = [&](const Parameter& parameter, const Chunk& chunk) {
      return offset_of(offsets_[chunk.id]) + (chunk.first_row - parameter.placement.own.first) * parameter.row_size();
    };
    return start(first, run) + run.rows * first.row_size() + run.joined == start(second, next);
  };
  // The masters and the state have no gaps. 8-bit moments have blocks, which must not span two rows.
  const bool has_whole_blocks = (first.row_size() | second.row_size()) % kernels::moment_block == 0;
  return follows([](const Offsets& at) { return at.weight.own; }) &&
         follows([](const Offsets& at) { return at.gradient.own; }) &&
         (has_whole_blocks || std::ranges::none_of(slots_of(*options_.optimizer, first), holds_codes));
}

void Store::join_chunks() {
  trained_chunks_.clear();
  for (const Unit& unit : units_) {
    for (const ParameterId id : unit.gradients.members) {
      for (const Chunk& chunk : chunks_of(table_, id)) {
        if (trained_chunks_.empty() || !continues(trained_chunks_.back(), chunk)) {
          trained_chunks_.push_back(chunk);
        } else {
          trained_chunks_.back().joined += chunk.rows * table_[id].row_size();
        }
      }
    }
  }
}

void Store::for_each_gradient(const std::function<void(const at::Tensor&, double)>& visit) const {
  const auto open_chunk = [&](const Chunk& chunk) {
    BufferViews views;
    views.push_back(open_gradient(chunk));
    return views;
  };
  // Copies of a joined chunk cannot take turns at being in charge, so each counts its share.
  std::vector<Chunk> counted;
  std::ranges::copy_if(trained_chunks_, std::back_inserter(counted), [&](const Chunk& chunk) {
    return options_.joins_chunks ? !is_counted_elsewhere(table_[chunk.id].placement, chunk) : chunk.is_in_charge;
  });
  sweep(counted, open_chunk, [&](const Chunk& chunk, BufferViews& views) {
    visit(shaped(views[0], chunk),
          options_.joins_chunks ? 1 / static_cast<double>(table_[chunk.id].placement.copies) : 1);
  });
}

void Store::update(const std::vector<Chunk>& chunks, const std::function<void(const TrainedChunk&)>& change) {
  // The gradient, the weight, the master if it is apart, and then the state.
  const auto open_chunk = [&](const Chunk& chunk) {
    const Unit& unit = unit_of(chunk.id);
    const Offsets& at = offsets_[chunk.id];
    BufferViews views;
    views.push_back(open_gradient(chunk));
    views.push_back(
        open(weights_of(chunk.id).buffer, at.weight.own, chunk, at.master ? Fill::anything : Fill::content));
    if (at.master) views.push_back(open(unit.masters, *at.master, chunk, Fill::content));
    for (const Slot slot : slots_of(*options_.optimizer, table_[chunk.id]))
      views.push_back(open_state(chunk, slot, Fill::content));
    return views;
  };
  sweep(chunks, open_chunk, [&](const Chunk& chunk, BufferViews& views) {
    TrainedChunk tensors{.chunk = chunk, .weight = shaped(views[1], chunk), .gradient = shaped(views[0], chunk)};
    size_t next = 2;
    tensors.master = offsets_[chunk.id].master ? shaped(views[next++], chunk) : tensors.weight;
    while (next < views.size()) tensors.state.push_back(shaped(views[next++], chunk));
    change(tensors);
    for (size_t index = 1; index < views.size(); ++index) views[index].put();
  });
}

void Store::discard_gradients() {
  for (Unit& unit : units_) {
    unit.gradients_are_zero = true;
    if (!unit.gradients.buffer.is_offloaded()) unit.gradients.buffer.zero();
  }
}

void Store::finish_update() {
  for (Unit& unit : units_) {
    unit.gradients_are_zero = true;
    const bool has_others_rows = mesh_.size.shard > 1 && !unit.gradients.keeps_shards;
    if (has_others_rows && !unit.gradients.buffer.is_offloaded()) unit.gradients.buffer.zero();
  }
  share_weights();
}

}  // namespace drover::params
