// How the store brings a unit's weights and gradients to their use, from the lower tier and from other ranks, and how
// it sums gradients over ranks.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "store/store.h"

namespace drover {
namespace {

using Fill = Buffer::Fill;

}  // namespace

const at::Tensor& Store::Flat::in_use() const {
  pending.wait();
  TORCH_CHECK(!keeps_shards || whole.defined(), "a sharded tensor was used without being fetched");
  return keeps_shards ? whole : fetched.tensor();
}

at::Tensor Store::own_rows(const Flat& flat, ParameterId id, Position Offsets::* position) const {
  return flat.fetched.tensor().narrow(0, (offsets_[id].*position).own,
                                      table_[id].placement.own.count * table_[id].stored_row_size());
}

Group::Parts Store::shards_of(const Flat& flat, const at::Tensor& whole, Position Offsets::* position,
                              bool of_experts) const {
  Group::Parts parts(shard_group(of_experts).size());
  for (const ParameterId id : flat.members) {
    const Parameter& row = table_[id];
    if (!row.placement.is_sharded || row.placement.is_expert_parallel != of_experts) continue;
    for (int64_t rank = 0; rank < std::ssize(parts); ++rank) {
      const Range rows = even_share(row.shape[0], std::ssize(parts), rank);
      parts[rank].push_back(whole.narrow(0, (offsets_[id].*position).whole + rows.first * row.stored_row_size(),
                                         rows.count * row.stored_row_size()));
    }
  }
  return parts;
}

Pending Store::gather_weights(const Flat& flat, const at::Tensor& whole) const {
  Pending pending;
  for (const bool of_experts : {false, true}) {
    pending =
        shard_group(of_experts).all_gather(shards_of(flat, whole, &Offsets::weight, of_experts), std::move(pending));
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
  const auto where = [](bool of_experts, std::optional<bool> is_sharded = {}) {
    return [=](const Parameter& row) {
      return row.placement.is_expert_parallel == of_experts &&
             is_sharded.value_or(row.placement.is_sharded) == row.placement.is_sharded;
    };
  };
  const at::Tensor& whole = flat.keeps_shards ? flat.whole : flat.fetched.tensor();
  for (const bool of_experts : {false, true}) {
    flat.pending = shard_group(of_experts)
                       .reduce_scatter(shards_of(flat, whole, &Offsets::gradient, of_experts),
                                       own_where(where(of_experts, true)), std::move(flat.pending));
  }
  if (!is_last) return;

  const auto then_sum = [&](const Group& group, const auto& wanted) {
    if (group.size() > 1) flat.pending = group.all_reduce(own_where(wanted), std::move(flat.pending));
  };
  for (const bool of_experts : {false, true}) {
    then_sum(shard_group(of_experts), where(of_experts, false));
    then_sum(of_experts ? ranks_.expert_replicas : ranks_.replicas, where(of_experts));
  }
  then_sum(ranks_.tensor, [](const Parameter& row) { return row.placement.partial_gradient == PartialGradient::all; });
  if (ranks_.key_value_sharers.size() > 1) {
    std::vector<at::Tensor> shared;
    for (const ParameterId id : flat.members) {
      const Parameter& row = table_[id];
      if (row.placement.partial_gradient != PartialGradient::key_value_sharers) continue;
      const at::Tensor own = own_rows(flat, id, &Offsets::gradient);
      const Range rows = row.placement.shared_rows;
      shared.push_back(
          rows.count > 0 ? own.narrow(0, rows.first * row.stored_row_size(), rows.count * row.stored_row_size()) : own);
    }
    flat.pending = ranks_.key_value_sharers.all_reduce(shared, std::move(flat.pending));
  }
  then_sum(ranks_.ends, [](const Parameter& row) { return !row.tied_name.empty(); });
}

void Store::transfer_gradients(Action action, Unit& unit) {
  Flat& flat = unit.gradients;
  const auto open_buffer = [&] {
    if (!flat.buffer.is_offloaded()) return;
    flat.fetched = flat.buffer.open(0, flat.buffer.size(), unit.gradients_are_zero ? Fill::zeros : Fill::content);
  };
  if (action == Action::fetch) {
    if (!flat.keeps_shards) return open_buffer();
    flat.whole = at::zeros({flat.whole_size}, compute_options().dtype(at::kFloat));
  } else if (action == Action::release) {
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
    send_gradients(flat, action == Action::reduce);
    if (!flat.pending.is_under_way()) flat.fetched.put();
    unit.gradients_are_zero = false;
  }
}

void Store::transfer(const Instruction& instruction) {
  Unit& unit = units_[instruction.unit];
  if (instruction.cargo == Cargo::gradients) return transfer_gradients(instruction.action, unit);
  if (options_.lender != nullptr) options_.lender->transfer(instruction);
  for (Flat* flat : unit.weights()) {
    if (instruction.action == Action::fetch) {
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
      Window window = flat->buffer.open(0, flat->buffer.size());
      gather_weights(*flat, window.tensor()).wait();
      window.put();
      window.close();
    }
  }
}

}  // namespace drover
