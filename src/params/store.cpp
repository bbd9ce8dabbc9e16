#include "params/store.h"

#include <c10/util/strides.h>

#include <utility>

namespace drover::params {
namespace {

// Parameters of one kind lie together in a unit's buffers. So the A matrices of stacked linear layers are stacked too,
// and the optimizer finds long runs that it can treat alike.
int kind_of(const Parameter& parameter) {
  if (parameter.is_lora()) return parameter.role == Role::lora_a ? 1 : 2;
  return parameter.policy.is_in_compute_type ? 0 : 3;
}

}  // namespace

Store::Store(const LocalShard& shard, const comm::Ranks& ranks, const StoreOptions& options)
    : table_(shard.table),
      mesh_(shard.mesh),
      ranks_(ranks),
      options_(options),
      units_(table_.units()),
      offsets_(table_.size()) {
  std::vector<std::vector<ParameterId>> members(table_.units());
  for (ParameterId id = 0; id < table_.size(); ++id) {
    if (table_[id].placement.is_held) members[table_[id].unit].push_back(id);
  }
  for (int64_t unit = 0; unit < table_.units(); ++unit) {
    for (const ParameterId id : members[unit]) {
      if (is_trained(id)) std::ranges::copy(chunks_of(table_, id), std::back_inserter(trained_chunks_));
    }
    std::ranges::stable_sort(members[unit], {}, [&](ParameterId id) { return kind_of(table_[id]); });
    allocate_unit(members[unit], units_[unit]);
  }
  if (options_.parameter_tier != nullptr || options_.optimizer_tier != nullptr) options_.joins_chunks = false;
  if (options_.joins_chunks) join_chunks();
}

void Store::allocate_unit(const std::vector<ParameterId>& ids, Unit& unit) {
  for (Flat* flat : unit.weights()) flat->keeps_shards = mesh_.shards_weights();
  unit.gradients.keeps_shards = mesh_.shards_gradients();
  int64_t compute_size = 0, quantised = 0, fp32_size = 0, gradients = 0, masters = 0;
  std::array<int64_t, slot_kinds> state{};
  for (const ParameterId id : ids) {
    const Parameter& parameter = table_[id];
    const int64_t row_size = parameter.stored_row_size();
    const auto place_own = [&](int64_t& filled, int64_t columns) {
      return std::exchange(filled, filled + parameter.placement.own.count * columns);
    };
    const auto place = [&](Flat& flat, int64_t& filled) {
      flat.members.push_back(id);
      const int64_t whole = std::exchange(flat.whole_size, flat.whole_size + parameter.stored_size());
      return Position{
          whole, flat.keeps_shards ? place_own(filled, row_size) : whole + parameter.placement.own.first * row_size};
    };
    offsets_[id].weight = parameter.is_quantised()              ? place(unit.quantised, quantised)
                          : parameter.policy.is_in_compute_type ? place(unit.compute, compute_size)
                                                                : place(unit.fp32, fp32_size);
    if (!is_trained(id)) continue;
    offsets_[id].gradient = place(unit.gradients, gradients);
    for (const Slot slot : slots_of(*options_.optimizer, parameter))
      offsets_[id].state[index_of(slot)] = place_own(state[index_of(slot)], slot_columns(slot, row_size));
    if (parameter.policy.is_in_compute_type && options_.compute_type != at::kFloat)
      offsets_[id].master = place_own(masters, row_size);
  }

  const at::TensorOptions fp32 = compute_options().dtype(at::kFloat);
  const auto allocate = [&](Flat& flat, int64_t shards_size, const at::TensorOptions& options) {
    const int64_t size = flat.keeps_shards ? shards_size : flat.whole_size;
    const bool starts_at_zero = &flat == &unit.gradients && options_.parameter_tier == nullptr;
    flat.buffer = starts_at_zero ? backend::Buffer::zeros(size, options, nullptr)
                                 : backend::Buffer(size, options, options_.parameter_tier);
    if (!flat.buffer.is_offloaded()) flat.fetched = flat.buffer.open(0, flat.buffer.size());
  };
  allocate(unit.compute, compute_size, compute_options());
  allocate(unit.quantised, quantised, fp32.dtype(at::kByte));
  allocate(unit.fp32, fp32_size, fp32);
  allocate(unit.gradients, gradients, fp32);
  unit.masters = backend::Buffer(masters, fp32, options_.optimizer_tier);
  for (size_t slot = 0; slot < slot_kinds; ++slot) {
    unit.state[slot] = backend::Buffer::zeros(
        state[slot], holds_codes(static_cast<Slot>(slot)) ? fp32.dtype(at::kByte) : fp32, options_.optimizer_tier);
  }
}

const Store::Flat& Store::weights_of(ParameterId id) const {
  if (table_[id].is_quantised()) return unit_of(id).quantised;
  return table_[id].policy.is_in_compute_type ? unit_of(id).compute : unit_of(id).fp32;
}

at::Tensor Store::stacked_weight(const std::vector<ParameterId>& ids) const {
  const ParameterId first = ids.front();
  if (table_[first].is_shared) {
    std::vector<ParameterId> theirs_id(ids.size());
    std::ranges::transform(ids, theirs_id.begin(),
                           [&](ParameterId id) { return options_.weight_owner->table_.at(table_[id].name); });
    return options_.weight_owner->stacked_weight(theirs_id);
  }
  return stacked(weights_of(first), ids, &Offsets::weight);
}

at::Tensor Store::stacked_gradient(const std::vector<ParameterId>& ids) const {
  if (!std::ranges::all_of(ids, [&](ParameterId id) { return is_trained(id); }) ||
      frozen_units_.contains(table_[ids.front()].unit))
    return {};
  return stacked(unit_of(ids.front()).gradients, ids, &Offsets::gradient);
}

at::Tensor Store::stacked(const Flat& flat, const std::vector<ParameterId>& ids, Position Offsets::* position) const {
  const Parameter& first = table_[ids.front()];
  const int64_t start = (offsets_[ids.front()].*position).whole;
  std::vector<int64_t> shape = first.shape;
  if (first.is_quantised()) shape.back() = first.stored_row_size();
  shape[0] = 0;
  for (const ParameterId id : ids) {
    TORCH_CHECK(&weights_of(id) == &weights_of(ids.front()) &&
                    (offsets_[id].*position).whole == start + shape[0] * first.stored_row_size(),
                "Store::stacked: parameter ", id, " does not follow the one before it");
    shape[0] += table_[id].shape[0];
  }
  const at::Tensor& all = flat.in_use();
  return all.as_strided(shape, c10::contiguous_strides(shape), all.storage_offset() + start);
}

at::Tensor Store::batched(int64_t count, const std::function<at::Tensor(int64_t)>& matrix) const {
  const at::Tensor first = matrix(0);
  if (count == 1) return first.unsqueeze(0);
  const int64_t spacing = matrix(1).storage_offset() - first.storage_offset();
  TORCH_CHECK(matrix(count - 1).storage_offset() == first.storage_offset() + (count - 1) * spacing,
              "Store::batched: the matrices do not lie evenly apart");
  return first.as_strided({count, first.size(0), first.size(1)}, {spacing, first.stride(0), 1});
}

backend::BufferView Store::open(const backend::Buffer& buffer, int64_t offset, const Chunk& chunk, Fill fill) const {
  const int64_t row_size = table_[chunk.id].stored_row_size();
  return buffer.open(offset + (chunk.first_row - table_[chunk.id].placement.own.first) * row_size,
                     chunk.rows * row_size + chunk.joined, fill);
}

backend::BufferView Store::open_state(const Chunk& chunk, Slot slot, Fill fill) const {
  const Parameter& parameter = table_[chunk.id];
  const int64_t columns = slot_columns(slot, parameter.row_size());
  const int64_t first =
      offsets_[chunk.id].state[index_of(slot)] + (chunk.first_row - parameter.placement.own.first) * columns;
  return unit_of(chunk.id).state[index_of(slot)].open(first, chunk.rows * columns + slot_columns(slot, chunk.joined),
                                                      fill);
}

backend::BufferView Store::open_gradient(const Chunk& chunk) const {
  const Unit& unit = unit_of(chunk.id);
  return open(unit.gradients.buffer, offsets_[chunk.id].gradient.own, chunk,
              unit.gradients_are_zero ? Fill::zeros : Fill::content);
}

at::Tensor Store::shaped(const backend::BufferView& view, const Chunk& chunk) const {
  // A joined chunk is one row, which keeps the blocks of 8-bit moments as they are.
  if (chunk.joined > 0) return view.tensor().unsqueeze(0);
  return table_[chunk.id].shape.size() > 1 ? view.tensor().view({chunk.rows, -1}) : view.tensor();
}

void Store::write(backend::BufferView view, const Chunk& chunk, const at::Tensor& value) const {
  shaped(view, chunk).copy_(value);
  view.put();
  view.close();
}

at::Tensor Store::read(const Chunk& chunk) const {
  const Offsets& at = offsets_[chunk.id];
  return shaped(at.master ? open(unit_of(chunk.id).masters, *at.master, chunk, Fill::content)
                          : open(weights_of(chunk.id).buffer, at.weight.own, chunk, Fill::content),
                chunk);
}

at::Tensor Store::read_state(const Chunk& chunk, Slot slot) const {
  return shaped(open_state(chunk, slot, Fill::content), chunk);
}

void Store::assign(const Chunk& chunk, const at::Tensor& value) {
  const Offsets& at = offsets_[chunk.id];
  write(open(weights_of(chunk.id).buffer, at.weight.own, chunk, Fill::anything), chunk, value);
  if (at.master) write(open(unit_of(chunk.id).masters, *at.master, chunk, Fill::anything), chunk, value);
}

void Store::assign_state(const Chunk& chunk, Slot slot, const at::Tensor& value) {
  write(open_state(chunk, slot, Fill::anything), chunk, value);
}

}  // namespace drover::params
