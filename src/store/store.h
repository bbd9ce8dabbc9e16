// Owns a rank's weights, gradients and optimizer state, in flat buffers for each unit: whole or sharded, on the device
// or offloaded. Layers keep handles, and ask again whenever they need a tensor.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "comm/ranks.h"
#include "plan/optimizer_state.h"
#include "plan/pieces.h"
#include "plan/schedule.h"
#include "store/buffer.h"

namespace drover {

class Store;

struct StoreOptions {
  at::Device device = at::kCPU;
  at::ScalarType compute_type = at::kFloat;  // Of matrices. Vectors are always fp32.
  std::optional<OptimizerKind> optimizer;    // Set for training.
  LowerTier* parameter_tier = nullptr;       // For weights and gradients; null keeps them on the device.
  LowerTier* optimizer_tier = nullptr;       // For its state, and for masters that are not the weights themselves.
  Store* lender = nullptr;                   // Has the borrowed parameters, under the same names and in the same units.
};

// A piece of a trained parameter. The master and the gradient are fp32, and the master may be the weight itself.
struct TrainedPiece {
  Piece piece;
  at::Tensor weight, master, gradient;
  std::vector<at::Tensor> state;  // In the order of slots_of.
};

class Store {
 public:
  // Weights start undefined; gradients and optimizer state start at zero. Keeps the references.
  Store(const ModelShare& share, const Ranks& ranks, const StoreOptions& options);

  at::TensorOptions compute_options() const { return at::TensorOptions(options_.device).dtype(options_.compute_type); }
  bool is_trained(ParameterId id) const { return options_.optimizer && table_[id].trainable; }

  // For layers. What is offloaded or sharded must have been fetched; these wait for it. A quantised weight is its rows
  // of bytes.
  at::Tensor weight(ParameterId id) const { return stacked_weight({id}); }
  // Neighbours in the table, stacked along their first dimension without a copy.
  at::Tensor stacked_weight(const std::vector<ParameterId>& ids) const;
  at::Tensor gradient(ParameterId id) const;  // fp32; undefined unless it is trained, and its unit does not rest.
  // A resting unit gets no gradient and no update.
  const std::set<int64_t>& resting_units() const { return resting_units_; }
  void set_resting_units(std::set<int64_t> units) { resting_units_ = std::move(units); }
  // Backward passes start from this multiple of the objective's gradient.
  double gradient_scale() const { return gradient_scale_; }
  void set_gradient_scale(double scale) { gradient_scale_ = scale; }

  // Carries out a fetch, put, reduce or release of weights or gradients.
  void transfer(const Instruction& instruction);

  // The rest is for between schedules. Pieces have the parameter's number of dimensions.
  at::Tensor read(const Piece& piece) const;  // The master if there is one, else the weight.
  at::Tensor read_state(const Piece& piece, Slot slot) const;
  at::Tensor read_gradient(const Piece& piece) const { return shaped(open_gradient(piece), piece); }
  // Sets the weight and its master from a tensor of any type, or a quantised one from its bytes.
  void assign(const Piece& piece, const at::Tensor& value);
  void assign_state(const Piece& piece, Slot slot, const at::Tensor& value);
  // Once each rank has set its own pieces: where ranks keep whole weights, gives each those of the others.
  void share_weights();

  // Both go through the same pieces of the trained parameters wherever they are kept, so offloading changes no bit.
  // This one leaves out the pieces that another rank is in charge of.
  void for_each_gradient(const std::function<void(const at::Tensor&)>& visit) const;
  const std::vector<Piece>& trained_pieces() const { return trained_pieces_; }
  // Keeps what `change` does to the tensors. It must zero the gradient. A step calls it once for each piece with one,
  void update(const std::vector<Piece>& pieces, const std::function<void(const TrainedPiece&)>& change);
  void finish_update();      // and then this.
  void discard_gradients();  // In place of both.

 private:
  struct Flat {
    std::vector<ParameterId> members;
    int64_t whole_size = 0;
    bool keeps_shards = false;  // `buffer` then has only this rank's own rows of each member.
    Buffer buffer;
    Window fetched;    // All of `buffer`. Always open if that is on the device.
    at::Tensor whole;  // For one that keeps shards, while it is in use.
    mutable Pending pending;

    const at::Tensor& in_use() const;
  };

  struct Unit {
    Flat matrices, quantised, vectors, gradients;
    Buffer masters;
    std::array<Buffer, slot_kinds> state;
    bool gradients_are_zero = true;  // Offloaded ones then need not be read.

    std::array<Flat*, 3> weights() { return {&matrices, &quantised, &vectors}; }
  };

  // Of a parameter in a Flat.
  struct Position {
    int64_t whole = 0;  // Where it starts in what layers use.
    int64_t own = 0;    // Where this rank's own rows start in the buffer.
  };

  // The last two are where its own rows start.
  struct Offsets {
    Position weight, gradient;
    std::array<int64_t, slot_kinds> state{};
    std::optional<int64_t> master;
  };

  void allocate_unit(const std::vector<ParameterId>& ids, Unit& unit);
  const Unit& unit_of(ParameterId id) const { return units_[table_[id].unit]; }
  const Flat& weights_of(ParameterId id) const;

  // These are in store_transfers.cpp. `position` picks the member of Offsets that goes with `flat`.
  at::Tensor own_rows(const Flat& flat, ParameterId id, Position Offsets::* position) const;
  const Group& shard_group(bool of_experts) const { return of_experts ? ranks_.expert_shard : ranks_.shard; }
  Group::Parts shards_of(const Flat& flat, const at::Tensor& whole, Position Offsets::* position,
                         bool of_experts) const;
  Pending gather_weights(const Flat& flat, const at::Tensor& whole) const;
  void copy_own_rows(const Flat& flat, Position Offsets::* position, bool into_whole) const;
  void fetch_weights(Flat& flat);
  void transfer_gradients(Action action, Unit& unit);
  void send_gradients(Flat& flat, bool is_last);

  Window open(const Buffer& buffer, int64_t offset, const Piece& piece, Buffer::Fill fill) const;
  Window open_state(const Piece& piece, Slot slot, Buffer::Fill fill) const;
  Window open_gradient(const Piece& piece) const;
  at::Tensor shaped(const Window& window, const Piece& piece) const;
  void write(Window window, const Piece& piece, const at::Tensor& value) const;

  const ParameterTable& table_;
  const Mesh& mesh_;
  const Ranks& ranks_;
  StoreOptions options_;
  std::vector<Unit> units_;
  std::vector<Offsets> offsets_;
  std::vector<Piece> trained_pieces_;
  double gradient_scale_ = 1;
  std::set<int64_t> resting_units_;
};

}  // namespace drover
