#include "checkpoint/training_state.h"

#include <fmt/format.h>

#include <array>

#include "plan/optimizer_state.h"

namespace drover {
namespace {

constexpr const char* optimizer_file_name = "optimizer.safetensors";

std::string state_name(OptimizerKind optimizer, const Parameter& parameter, int64_t slot) {
  constexpr std::array torch_names = {"exp_avg", "exp_avg_sq"};
  return fmt::format("{}.{}", parameter.name,
                     takes_muon(optimizer, parameter) ? "momentum_buffer" : torch_names.at(slot));
}

StoredTensor find(const Checkpoint& checkpoint, const StoredTensors& tensors, const std::string& name,
                  const std::vector<int64_t>& shape) {
  const auto found = tensors.find(name);
  if (found != tensors.end() && found->second.shape == shape && found->second.type) return found->second;
  throw DamagedCheckpoint(checkpoint.folder, fmt::format("lacks `{}`, or has it in another shape", name));
}

}  // namespace

at::Tensor TrainingState::own_columns(ParameterId id, const at::Tensor& whole_rows) const {
  const Parameter& part = share_[id];
  return part.is_matrix() ? whole_rows.narrow(1, part.placement.first_column, part.shape[1]) : whole_rows;
}

at::Tensor TrainingState::initial_piece(const Piece& piece) const {
  return own_columns(piece.id, initial_.read({piece.id, piece.whole_row, piece.rows}));
}

void TrainingState::start(ParameterId id) const {
  for (const Piece& piece : pieces_of(share_, id)) store_.assign(piece, initial_piece(piece));
}

void TrainingState::read(const Checkpoint& checkpoint) const {
  const OptimizerKind optimizer = blueprint_.config().optimizer;
  const StoredTensors weights = checkpoint.open_weights();
  const StoredTensors state =
      optimizer != OptimizerKind::sgd ? open_safetensors(checkpoint.folder / optimizer_file_name) : StoredTensors();
  for (const Piece& piece : all_pieces(share_)) {
    const Parameter& row = blueprint_.table()[piece.id];
    if (!row.trainable) continue;
    const auto read_piece = [&](const StoredTensor& stored, bool transposed) {
      return own_columns(piece.id, read_rows(stored, piece.whole_row, piece.rows, transposed));
    };
    const std::string name = blueprint_.lora() ? adapter_tensor_name(row.name) : row.name;
    store_.assign(piece, read_piece(find(checkpoint, weights, name, row.file_shape()), row.transposed_in_files));
    for (int64_t slot = 0; slot < optimizer_slots(optimizer, row); ++slot) {
      store_.assign_state(piece, slot,
                          read_piece(find(checkpoint, state, state_name(optimizer, row, slot), row.shape), false));
    }
  }
}

void TrainingState::visit_pieces(ParameterId id, const std::function<at::Tensor(const Piece&)>& read,
                                 const BlockVisitor& visit) const {
  for (const Piece& piece : pieces_of(share_, id)) {
    if (piece.is_in_charge) visit({piece.whole_row, share_[id].placement.first_column, read(piece)});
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
    for (int64_t slot = 0; table[id].trainable && slot < optimizer_slots(optimizer, table[id]); ++slot) {
      const auto read = [this, slot](const Piece& piece) { return store_.read_state(piece, slot); };
      tensors.push_back({{state_name(optimizer, table[id], slot), table[id].shape},
                         false,
                         [this, id, read](const BlockVisitor& visit) { visit_pieces(id, read, visit); }});
    }
  }
  if (!tensors.empty()) write_safetensors(folder / optimizer_file_name, tensors, world_);
}

}  // namespace drover
