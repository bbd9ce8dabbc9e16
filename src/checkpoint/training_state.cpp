#include "checkpoint/training_state.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "checkpoint/loading/file_mapping.h"
#include "checkpoint/loading/quantiser.h"
#include "params/optimizer_state.h"

namespace drover::checkpoint {
namespace {

constexpr const char* optimizer_file_name = "optimizer.safetensors";

// `parameter` is of the whole table.
TensorLayout state_layout(config::OptimizerKind optimizer, const params::Parameter& parameter, params::Slot slot) {
  constexpr std::array names = {"exp_avg",          "exp_avg_sq",     "exp_avg_codes",
                                "exp_avg_sq_codes", "exp_avg_scales", "exp_avg_sq_scales"};
  const char* name = params::takes_muon(optimizer, parameter) ? "momentum_buffer" : names.at(static_cast<size_t>(slot));
  TensorLayout layout{fmt::format("{}.{}", parameter.name, name), parameter.shape,
                      params::holds_codes(slot) ? FloatType::byte : FloatType::float32};
  layout.shape.back() = params::slot_columns(slot, layout.shape.back());
  return layout;
}

DamagedCheckpoint lacking(const Checkpoint& checkpoint, const std::string& name) {
  return {checkpoint.folder, fmt::format("lacks `{}`, or has it in another shape", name)};
}

StoredTensor find(const Checkpoint& checkpoint, const StoredTensors& tensors, const TensorLayout& layout) {
  if (const auto found = tensors.find(layout.name); found != tensors.end() && found->second.shape == layout.shape) {
    StoredTensor tensor = found->second;
    if (layout.type == FloatType::byte && std::cmp_equal(tensor.bytes, layout.bytes())) tensor.type = layout.type;
    if (tensor.type) return tensor;
  }
  throw lacking(checkpoint, layout.name);
}

}  // namespace

at::Tensor TrainingState::own_columns(params::ParameterId id, const at::Tensor& whole_rows, params::Slot slot) const {
  const params::Parameter& part = shard_[id];
  if (!part.columns) return whole_rows;
  return whole_rows.narrow(1, params::slot_columns(slot, part.placement.first_column),
                           params::slot_columns(slot, part.shape[1]));
}

at::Tensor TrainingState::initial_chunk(const params::Chunk& chunk) const {
  return own_columns(chunk.id, initial_.read({chunk.id, chunk.whole_row, chunk.rows}));
}

void TrainingState::start(params::ParameterId id) const {
  const std::vector<params::Chunk> chunks = params::chunks_of(shard_, id);
  const params::Parameter& part = shard_[id];
  std::optional<Quantiser> quantiser;
  if (part.is_quantised() && !chunks.empty()) quantiser.emplace(initial_, source_.table(), id);
  for (const params::Chunk& chunk : chunks) {
    store_.assign(chunk, quantiser ? quantiser->encode({chunk.whole_row, chunk.rows},
                                                       {part.placement.first_column, part.shape[1]})
                                   : initial_chunk(chunk));
  }
}

void TrainingState::read(const Checkpoint& checkpoint) const {
  const config::OptimizerKind optimizer = source_.config().optimizer;
  const StoredTensors weights = checkpoint.open_weights();
  const StoredTensors state = optimizer != config::OptimizerKind::sgd
                                  ? open_safetensors(checkpoint.folder / optimizer_file_name)
                                  : StoredTensors();
  for (const params::Chunk& chunk : params::all_chunks(shard_)) {
    const params::Parameter& parameter = source_.table()[chunk.id];
    if (!parameter.trainable) continue;
    const std::string name = source_.lora() ? adapter_tensor_name(parameter.name) : name_in_files(parameter);
    const std::optional<StoredTensor> weight = find_written(weights, name, parameter);
    if (!weight) throw lacking(checkpoint, name);
    store_.assign(chunk,
                  own_columns(chunk.id, read_rows(*weight, chunk.whole_row, chunk.rows, parameter.file.transposed)));
    for (const params::Slot slot : params::slots_of(optimizer, parameter)) {
      const StoredTensor stored = find(checkpoint, state, state_layout(optimizer, parameter, slot));
      store_.assign_state(chunk, slot, own_columns(chunk.id, read_rows(stored, chunk.whole_row, chunk.rows), slot));
    }
  }
}

void TrainingState::visit_chunks(params::ParameterId id, const std::function<at::Tensor(const params::Chunk&)>& read,
                                 const BlockVisitor& visit, params::Slot slot) const {
  for (const params::Chunk& chunk : params::chunks_of(shard_, id)) {
    if (chunk.is_in_charge)
      visit({chunk.whole_row, params::slot_columns(slot, shard_[id].placement.first_column), read(chunk)});
  }
}

// The store may hold a frozen weight only rounded, so it is taken from its file again.
WeightSource TrainingState::weights() const {
  const auto read = [this](const params::Chunk& chunk) {
    return store_.is_trained(chunk.id) ? store_.read(chunk) : initial_chunk(chunk);
  };
  return {[this, read](params::ParameterId id, const BlockVisitor& visit) { visit_chunks(id, read, visit); }, world_};
}

void TrainingState::write(const fs::path& folder) const {
  const params::ParameterTable& table = source_.table();
  const auto type_of = [&](params::ParameterId id) {
    return table[id].trainable ? FloatType::float32 : initial_.type(id);
  };
  write_export_files(source_, result_kind(source_), weights(), std::nullopt, type_of, folder);
  const config::OptimizerKind optimizer = source_.config().optimizer;
  std::vector<TensorSource> tensors;
  for (params::ParameterId id = 0; id < table.size(); ++id) {
    if (!table[id].trainable) continue;
    for (const params::Slot slot : params::slots_of(optimizer, table[id])) {
      const auto read = [this, slot](const params::Chunk& chunk) { return store_.read_state(chunk, slot); };
      tensors.push_back({state_layout(optimizer, table[id], slot), false,
                         [this, id, read, slot](const BlockVisitor& visit) { visit_chunks(id, read, visit, slot); }});
    }
  }
  if (!tensors.empty()) write_safetensors(folder / optimizer_file_name, tensors, world_);
}

}  // namespace drover::checkpoint
