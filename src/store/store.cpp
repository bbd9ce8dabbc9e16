#include "store/store.h"

#include <utility>

namespace drover {
namespace {

using Fill = Buffer::Fill;
using Windows = std::vector<Window>;

size_t index_of(Slot slot) { return static_cast<size_t>(slot); }

// Visits each piece while the next one arrives and the last one leaves.
void sweep(const std::vector<Piece>& pieces, const std::function<Windows(const Piece&)>& open,
           const std::function<void(const Piece&, Windows&)>& visit) {
  Windows last;
  Windows next = pieces.empty() ? Windows() : open(pieces.front());
  for (size_t index = 0; index < pieces.size(); ++index) {
    Windows current = std::exchange(next, index + 1 < pieces.size() ? open(pieces[index + 1]) : Windows());
    visit(pieces[index], current);
    for (Window& window : last) window.close();
    last = std::move(current);
  }
  for (Window& window : last) window.close();
}

}  // namespace

Store::Store(const ModelShare& share, const Ranks& ranks, const StoreOptions& options)
    : table_(share.table),
      mesh_(share.mesh),
      ranks_(ranks),
      options_(options),
      units_(table_.units()),
      offsets_(table_.size()) {
  std::vector<std::vector<ParameterId>> members(table_.units());
  for (ParameterId id = 0; id < table_.size(); ++id) {
    if (table_[id].placement.is_held) members[table_[id].unit].push_back(id);
  }
  for (int64_t unit = 0; unit < table_.units(); ++unit) allocate_unit(members[unit], units_[unit]);
}

void Store::allocate_unit(const std::vector<ParameterId>& ids, Unit& unit) {
  for (Flat* flat : unit.weights()) flat->keeps_shards = mesh_.shards_weights();
  unit.gradients.keeps_shards = mesh_.shards_gradients();
  int64_t matrices = 0, quantised = 0, vectors = 0, gradients = 0, masters = 0;
  std::array<int64_t, slot_kinds> state{};
  for (const ParameterId id : ids) {
    const Parameter& row = table_[id];
    const int64_t row_size = row.stored_row_size();
    const auto place_own = [&](int64_t& filled, int64_t columns) {
      return std::exchange(filled, filled + row.placement.own.count * columns);
    };
    const auto place = [&](Flat& flat, int64_t& filled) {
      flat.members.push_back(id);
      const int64_t whole = std::exchange(flat.whole_size, flat.whole_size + row.stored_size());
      return Position{whole,
                      flat.keeps_shards ? place_own(filled, row_size) : whole + row.placement.own.first * row_size};
    };
    offsets_[id].weight = row.is_quantised() ? place(unit.quantised, quantised)
                          : row.is_matrix()  ? place(unit.matrices, matrices)
                                             : place(unit.vectors, vectors);
    if (!is_trained(id)) continue;
    offsets_[id].gradient = place(unit.gradients, gradients);
    for (const Slot slot : slots_of(*options_.optimizer, row))
      offsets_[id].state[index_of(slot)] = place_own(state[index_of(slot)], slot_columns(slot, row_size));
    if (row.is_matrix() && options_.compute_type != at::kFloat) offsets_[id].master = place_own(masters, row_size);
    std::ranges::copy(pieces_of(table_, id), std::back_inserter(trained_pieces_));
  }

  const at::TensorOptions fp32 = compute_options().dtype(at::kFloat);
  const auto allocate = [&](Flat& flat, int64_t shards_size, const at::TensorOptions& options) {
    const int64_t size = flat.keeps_shards ? shards_size : flat.whole_size;
    const bool starts_at_zero = &flat == &unit.gradients && options_.parameter_tier == nullptr;
    flat.buffer =
        starts_at_zero ? Buffer::zeros(size, options, nullptr) : Buffer(size, options, options_.parameter_tier);
    if (!flat.buffer.is_offloaded()) flat.fetched = flat.buffer.open(0, flat.buffer.size());
  };
  allocate(unit.matrices, matrices, compute_options());
  allocate(unit.quantised, quantised, fp32.dtype(at::kByte));
  allocate(unit.vectors, vectors, fp32);
  allocate(unit.gradients, gradients, fp32);
  unit.masters = Buffer(masters, fp32, options_.optimizer_tier);
  for (size_t slot = 0; slot < slot_kinds; ++slot) {
    unit.state[slot] = Buffer::zeros(state[slot], holds_codes(static_cast<Slot>(slot)) ? fp32.dtype(at::kByte) : fp32,
                                     options_.optimizer_tier);
  }
}

const Store::Flat& Store::weights_of(ParameterId id) const {
  if (table_[id].is_quantised()) return unit_of(id).quantised;
  return table_[id].is_matrix() ? unit_of(id).matrices : unit_of(id).vectors;
}

at::Tensor Store::stacked_weight(const std::vector<ParameterId>& ids) const {
  const ParameterId first = ids.front();
  if (table_[first].is_borrowed) {
    std::vector<ParameterId> lent(ids.size());
    std::ranges::transform(ids, lent.begin(),
                           [&](ParameterId id) { return options_.lender->table_.at(table_[id].name); });
    return options_.lender->stacked_weight(lent);
  }
  std::vector<int64_t> shape = table_[first].shape;
  shape.back() = table_[first].stored_row_size();
  shape[0] = 0;
  int64_t size = 0;
  for (const ParameterId id : ids) {
    TORCH_CHECK(
        &weights_of(id) == &weights_of(first) && offsets_[id].weight.whole == offsets_[first].weight.whole + size,
        "stacked_weight: parameter ", id, " does not follow the one before it");
    shape[0] += table_[id].shape[0];
    size += table_[id].stored_size();
  }
  return weights_of(first).in_use().narrow(0, offsets_[first].weight.whole, size).view(shape);
}

at::Tensor Store::gradient(ParameterId id) const {
  if (!is_trained(id) || resting_units_.contains(table_[id].unit)) return {};
  const at::Tensor& all = unit_of(id).gradients.in_use();
  return all.narrow(0, offsets_[id].gradient.whole, table_[id].size()).view(table_[id].shape);
}

Window Store::open(const Buffer& buffer, int64_t offset, const Piece& piece, Fill fill) const {
  const int64_t row_size = table_[piece.id].stored_row_size();
  return buffer.open(offset + (piece.first_row - table_[piece.id].placement.own.first) * row_size,
                     piece.rows * row_size, fill);
}

Window Store::open_state(const Piece& piece, Slot slot, Fill fill) const {
  const Parameter& row = table_[piece.id];
  const int64_t columns = slot_columns(slot, row.row_size());
  const int64_t first =
      offsets_[piece.id].state[index_of(slot)] + (piece.first_row - row.placement.own.first) * columns;
  return unit_of(piece.id).state[index_of(slot)].open(first, piece.rows * columns, fill);
}

Window Store::open_gradient(const Piece& piece) const {
  const Unit& unit = unit_of(piece.id);
  return open(unit.gradients.buffer, offsets_[piece.id].gradient.own, piece,
              unit.gradients_are_zero ? Fill::zeros : Fill::content);
}

at::Tensor Store::shaped(const Window& window, const Piece& piece) const {
  return table_[piece.id].is_matrix() ? window.tensor().view({piece.rows, -1}) : window.tensor();
}

void Store::write(Window window, const Piece& piece, const at::Tensor& value) const {
  shaped(window, piece).copy_(value);
  window.put();
  window.close();
}

at::Tensor Store::read(const Piece& piece) const {
  const Offsets& at = offsets_[piece.id];
  return shaped(at.master ? open(unit_of(piece.id).masters, *at.master, piece, Fill::content)
                          : open(weights_of(piece.id).buffer, at.weight.own, piece, Fill::content),
                piece);
}

at::Tensor Store::read_state(const Piece& piece, Slot slot) const {
  return shaped(open_state(piece, slot, Fill::content), piece);
}

void Store::assign(const Piece& piece, const at::Tensor& value) {
  const Offsets& at = offsets_[piece.id];
  write(open(weights_of(piece.id).buffer, at.weight.own, piece, Fill::anything), piece, value);
  if (at.master) write(open(unit_of(piece.id).masters, *at.master, piece, Fill::anything), piece, value);
}

void Store::assign_state(const Piece& piece, Slot slot, const at::Tensor& value) {
  write(open_state(piece, slot, Fill::anything), piece, value);
}

void Store::for_each_gradient(const std::function<void(const at::Tensor&)>& visit) const {
  const auto open_piece = [&](const Piece& piece) {
    Windows windows;
    windows.push_back(open_gradient(piece));
    return windows;
  };
  std::vector<Piece> counted;
  std::ranges::copy_if(trained_pieces_, std::back_inserter(counted), &Piece::is_in_charge);
  sweep(counted, open_piece, [&](const Piece& piece, Windows& windows) { visit(shaped(windows[0], piece)); });
}

void Store::update(const std::vector<Piece>& pieces, const std::function<void(const TrainedPiece&)>& change) {
  // The gradient, the weight, the master if it is apart, and then the state.
  const auto open_piece = [&](const Piece& piece) {
    const Unit& unit = unit_of(piece.id);
    const Offsets& at = offsets_[piece.id];
    Windows windows;
    windows.push_back(open_gradient(piece));
    windows.push_back(
        open(weights_of(piece.id).buffer, at.weight.own, piece, at.master ? Fill::anything : Fill::content));
    if (at.master) windows.push_back(open(unit.masters, *at.master, piece, Fill::content));
    for (const Slot slot : slots_of(*options_.optimizer, table_[piece.id]))
      windows.push_back(open_state(piece, slot, Fill::content));
    return windows;
  };
  sweep(pieces, open_piece, [&](const Piece& piece, Windows& windows) {
    TrainedPiece tensors{.piece = piece, .weight = shaped(windows[1], piece), .gradient = shaped(windows[0], piece)};
    size_t next = 2;
    tensors.master = offsets_[piece.id].master ? shaped(windows[next++], piece) : tensors.weight;
    while (next < windows.size()) tensors.state.push_back(shaped(windows[next++], piece));
    change(tensors);
    for (size_t index = 1; index < windows.size(); ++index) windows[index].put();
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

}  // namespace drover
