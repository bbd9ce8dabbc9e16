#include "checkpoint/training_state.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "checkpoint/quantiser.h"
#include "plan/optimizer_state.h"

namespace drover {
namespace {

constexpr const char* optimizer_file_name = "optimizer.safetensors";

// `parameter` is of the whole table.
TensorLayout state_layout(OptimizerKind optimizer, const Parameter& parameter, Slot slot) {
  constexpr std::array names = {"exp_avg",          "exp_avg_sq",     "exp_avg_codes",
                                "exp_avg_sq_codes", "exp_avg_scales", "exp_avg_sq_scales"};
  const char* name = takes_muon(optimizer, parameter) ? "momentum_buffer" : names.at(static_cast<size_t>(slot));
  TensorLayout layout{fmt::format("{}.{}", parameter.name, name), parameter.shape,
                      holds_codes(slot) ? FloatType::byte : FloatType::float32};
  layout.shape.back() = slot_columns(slot, layout.shape.back());
  return layout;
}

StoredTensor find(const Checkpoint& checkpoint, const StoredTensors& tensors, const TensorLayout& layout) {
  if (const auto found = tensors.find(layout.name); found != tensors.end() && found->second.shape == layout.shape) {
    StoredTensor tensor = found->second;
    if (layout.type == FloatType::byte && std::cmp_equal(tensor.bytes, layout.bytes())) tensor.type = layout.type;
    if (tensor.type) return tensor;
  }
  throw DamagedCheckpoint(checkpoint.folder, fmt::format("lacks `{}`, or has it in another shape", layout.name));
}

}  // namespace

at::Tensor TrainingState::own_columns(ParameterId id, const at::Tensor& whole_rows, Slot slot) const {
  const Parameter& part = share_[id];
  if (!part.is_matrix()) return whole_rows;
  return whole_rows.narrow(1, slot_columns(slot, part.placement.first_column), slot_columns(slot, part.shape[1]));
}

at::Tensor TrainingState::initial_piece(const Piece& piece) const {
  return own_columns(piece.id, initial_.read({piece.id, piece.whole_row, piece.rows}));
}

void TrainingState::start(ParameterId id) const {
  const std::vector<Piece> pieces = pieces_of(share_, id);
  const Parameter& part = share_[id];
  std::optional<Quantiser> quantiser;
  if (part.is_quantised() && !pieces.empty()) quantiser.emplace(initial_, blueprint_.table(), id);
  for (const Piece& piece : pieces) {
    store_.assign(piece, quantiser ? quantiser->encode({piece.whole_row, piece.rows},
                                                       {part.placement.first_column, part.shape[1]})
                                   : initial_piece(piece));
  }
}

void TrainingState::read(const Checkpoint& checkpoint) const {
  const OptimizerKind optimizer = blueprint_.config().optimizer;
  const StoredTensors weights = checkpoint.open_weights();
  const StoredTensors state =
      optimizer != OptimizerKind::sgd ? open_safetensors(checkpoint.folder / optimizer_file_name) : StoredTensors();
  for (const Piece& piece : all_pieces(share_)) {
    const Parameter& row = blueprint_.table()[piece.id];
    if (!row.trainable) continue;
    const std::string name = blueprint_.lora() ? adapter_tensor_name(row.name) : row.name;
    const StoredTensor weight = find(checkpoint, weights, {name, row.file_shape()});
    store_.assign(piece,
                  own_columns(piece.id, read_rows(weight, piece.whole_row, piece.rows, row.transposed_in_files)));
    for (const Slot slot : slots_of(optimizer, row)) {
      const StoredTensor stored = find(checkpoint, state, state_layout(optimizer, row, slot));
      store_.assign_state(piece, slot, own_columns(piece.id, read_rows(stored, piece.whole_row, piece.rows), slot));
    }
  }
}

void TrainingState::visit_pieces(ParameterId id, const std::function<at::Tensor(const Piece&)>& read,
                                 const BlockVisitor& visit, Slot slot) const {
  for (const Piece& piece : pieces_of(share_, id)) {
    if (piece.is_in_charge)
      visit({piece.whole_row, slot_columns(slot, share_[id].placement.first_column), read(piece)});
  }
}

// The store may hold a frozen weight only rounded, so it is taken from its file again.
WeightSource TrainingState::weights() const {
  const auto read = [this](const Piece& piece) {
    return store_.is_trained(piece.id) ? store_.read(piece) : initial_piece(piece);
  };
  return {[this, read](ParameterId id, const BlockVisitor& visit) { visit_pieces(id, read, visit); }, world_};
}

void TrainingState::write(const fs::path& folder) const {
  const ParameterTable& table = blueprint_.table();
  const auto type_of = [&](ParameterId id) { return table[id].trainable ? FloatType::float32 : initial_.type(id); };
  write_export_files(blueprint_, result_kind(blueprint_), weights(), std::nullopt, type_of, folder);
  const OptimizerKind optimizer = blueprint_.config().optimizer;
  std::vector<TensorSource> tensors;
  for (ParameterId id = 0; id < table.size(); ++id) {
    if (!table[id].trainable) continue;
    for (const Slot slot : slots_of(optimizer, table[id])) {
      const auto read = [this, slot](const Piece& piece) { return store_.read_state(piece, slot); };
      tensors.push_back({state_layout(optimizer, table[id], slot), false,
                         [this, id, read, slot](const BlockVisitor& visit) { visit_pieces(id, read, visit, slot); }});
    }
  }
  if (!tensors.empty()) write_safetensors(folder / optimizer_file_name, tensors, world_);
}

}  // namespace drover
