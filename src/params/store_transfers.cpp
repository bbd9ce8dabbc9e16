// How the store brings a unit's weights and gradients to their use, from the lower tier and from other ranks, and how
// it sums gradients over ranks.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "params/store.h"

namespace drover::params {

const at::Tensor& Store::Flat::in_use() const {
  pending.wait();
  TORCH_CHECK(!keeps_shards || whole.defined(), "a sharded tensor was used without being fetched");
  return keeps_shards ? whole : fetched.tensor();
}

at::Tensor Store::own_rows(const Flat& flat, ParameterId id, Position Offsets::* position) const {
  return flat.fetched.tensor().narrow(0, (offsets_[id].*position).own,
                                      table_[id].placement.own.count * table_[id].stored_row_size());
}

comm::Group::Parts Store::shards_of(const Flat& flat, const at::Tensor& whole, Position Offsets::* position,
                                    comm::HeldBy held_by) const {
  comm::Group::Parts parts(ranks_.holders_of(held_by).shard.size());
  for (const ParameterId id : flat.members) {
    const Parameter& parameter = table_[id];
    if (!parameter.placement.is_sharded || parameter.placement.held_by != held_by) continue;
    for (int64_t rank = 0; rank < std::ssize(parts); ++rank) {
      const Range rows = even_split(parameter.shape[0], std::ssize(parts), rank);
      parts[rank].push_back(whole.narrow(0, (offsets_[id].*position).whole + rows.first * parameter.stored_row_size(),
                                         rows.count * parameter.stored_row_size()));
    }
  }
  return parts;
}

comm::Pending Store::gather_weights(const Flat& flat, const at::Tensor& whole) const {
  comm::Pending pending;
  for (const comm::HeldBy held_by : comm::all_held_by) {
    pending = ranks_.holders_of(held_by).shard.all_gather(shards_of(flat, whole, &Offsets::weight, held_by),
                                                          std::move(pending));
  }
  return pending;
}

// Out of `whole`, it adds.
void Store::copy_own_rows(const Flat& flat, Position Offsets::* position, bool into_whole) const {
  for (const ParameterId id : flat.members) {
    const at::Tensor kept = own_rows(flat, id, position);
    const int64_t first =
        (offsets_[id].*position).whole + table_[id].placement.own.first * table_[id].stored_row_size();
    const at::Tensor used = flat.whole.narrow(0, first, kept.numel());
    into_whole ? used.copy_(kept) : kept.add_(used);
  }
}

void Store::fetch_weights(Flat& flat) {
  if (flat.buffer.is_offloaded()) flat.fetched = flat.buffer.open(0, flat.buffer.size());
  if (!flat.keeps_shards) return;
  flat.whole = at::empty({flat.whole_size}, flat.fetched.tensor().options());
  copy_own_rows(flat, &Offsets::weight, true);
  if (flat.buffer.is_offloaded()) flat.fetched.close();
  flat.pending = gather_weights(flat, flat.whole);
}

// Shards are summed after every micro-batch if only they are kept. All else waits for the last.
void Store::send_gradients(Flat& flat, bool is_last) {
  if (mesh_.ranks() == 1 || !(is_last || flat.keeps_shards)) return;
  const auto own_where = [&](const auto& wanted) {
    std::vector<at::Tensor> rows;
    for (const ParameterId id : flat.members) {
      if (wanted(table_[id])) rows.push_back(own_rows(flat, id, &Offsets::gradient));
    }
    return rows;
  };
  const auto where = [](comm::HeldBy held_by, std::optional<bool> is_sharded = {}) {
    return [=](const Parameter& parameter) {
      return parameter.placement.held_by == held_by &&
             is_sharded.value_or(parameter.placement.is_sharded) == parameter.placement.is_sharded;
    };
  };
  const at::Tensor& whole = flat.keeps_shards ? flat.whole : flat.fetched.tensor();
  for (const comm::HeldBy held_by : comm::all_held_by) {
    flat.pending = ranks_.holders_of(held_by).shard.reduce_scatter(
        shards_of(flat, whole, &Offsets::gradient, held_by), own_where(where(held_by, true)), std::move(flat.pending));
  }
  if (!is_last) return;

  const auto then_sum = [&](const comm::Group& group, const auto& wanted) {
    if (group.size() > 1) flat.pending = group.all_reduce(own_where(wanted), std::move(flat.pending));
  };
  for (const comm::HeldBy held_by : comm::all_held_by) {
    then_sum(ranks_.holders_of(held_by).shard, where(held_by, false));
    then_sum(ranks_.holders_of(held_by).replicas, where(held_by));
  }
  then_sum(ranks_.tensor,
           [](const Parameter& parameter) { return parameter.placement.partial_gradient == PartialGradient::all; });
  if (ranks_.kv_replicas.size() > 1) {
    std::vector<at::Tensor> shared;
    for (const ParameterId id : flat.members) {
      const Parameter& parameter = table_[id];
      if (parameter.placement.partial_gradient != PartialGradient::kv_replicas) continue;
      const at::Tensor own = own_rows(flat, id, &Offsets::gradient);
      const Range rows = parameter.placement.shared_rows;
      shared.push_back(rows.count > 0 ? own.narrow(0, rows.first * parameter.stored_row_size(),
                                                   rows.count * parameter.stored_row_size())
                                      : own);
    }
    flat.pending = ranks_.kv_replicas.all_reduce(shared, std::move(flat.pending));
  }
  then_sum(ranks_.ends, [](const Parameter& parameter) { return !parameter.tied_name.empty(); });
}

void Store::move_gradients(Move move, int64_t index) {
  Unit& unit = units_[index];
  Flat& flat = unit.gradients;
  const auto open_buffer = [&] {
    if (!flat.buffer.is_offloaded()) return;
    flat.fetched = flat.buffer.open(0, flat.buffer.size(), unit.gradients_are_zero ? Fill::zeros : Fill::content);
  };
  if (move == Move::fetch) {
    if (!flat.keeps_shards) return open_buffer();
    flat.whole = at::zeros({flat.whole_size}, compute_options().dtype(at::kFloat));
  } else if (move == Move::release) {
    if (flat.pending.is_under_way()) {
      flat.pending.wait();
      flat.fetched.put();
    }
    flat.whole.reset();
    if (flat.buffer.is_offloaded()) flat.fetched.close();
  } else {
    if (flat.keeps_shards) {
      open_buffer();
      copy_own_rows(flat, &Offsets::gradient, false);
    }
    send_gradients(flat, move == Move::reduce);
    if (!flat.pending.is_under_way()) flat.fetched.put();
    unit.gradients_are_zero = false;
  }
}

void Store::move_weights(Move move, int64_t index) {
  Unit& unit = units_[index];
  if (options_.weight_owner != nullptr) options_.weight_owner->move_weights(move, index);
  for (Flat* flat : unit.weights()) {
    if (move == Move::fetch) {
      fetch_weights(*flat);
      continue;
    }
    flat->pending.wait();
    flat->whole.reset();
    if (flat->buffer.is_offloaded()) flat->fetched.close();
  }
}

void Store::share_weights() {
  if (mesh_.size.shard == 1 || mesh_.shards_weights()) return;
  for (Unit& unit : units_) {
    for (Flat* flat : unit.weights()) {
      backend::BufferView view = flat->buffer.open(0, flat->buffer.size());
      gather_weights(*flat, view.tensor()).wait();
      view.put();
      view.close();
    }
  }
}

}  // namespace drover::params
