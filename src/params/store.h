// Owns a rank's weights, gradients and optimizer state, in flat buffers for each unit: whole or sharded, on the device
// or offloaded. Layers keep handles, and ask again whenever they need a tensor.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "backend/memory/buffer.h"
#include "comm/ranks.h"
#include "params/chunks.h"
#include "params/optimizer_state.h"
#include "params/placement.h"
#include "params/weights.h"

namespace drover::params {

class Store;

// What happens to a unit's weights or gradients between their uses.
enum class Move {
  fetch,    // Allocates them and starts to bring them. Their first use waits.
  put,      // Starts to send them away.
  reduce,   // The step's last put of gradients, which also sums them over every rank that has a part.
  release,  // Waits for that, and frees the memory.
};

struct StoreOptions {
  at::Device device = at::kCPU;
  at::ScalarType compute_type = at::kFloat;        // Of the parameters whose policy asks for it.
  std::optional<config::OptimizerKind> optimizer;  // Set for training.
  backend::OffloadTier* parameter_tier = nullptr;  // For weights and gradients; null keeps them on the device.
  backend::OffloadTier* optimizer_tier =
      nullptr;                    // For its state, and for masters that are not the weights themselves.
  Store* weight_owner = nullptr;  // Has the shared parameters, under the same names and in the same units.
  bool joins_chunks = false;      // For the update and the gradient norm, unless something is offloaded.
};

// A chunk of a trained parameter. The master and the gradient are fp32, and the master may be the weight itself.
struct TrainedChunk {
  Chunk chunk;
  at::Tensor weight, master, gradient;
  std::vector<at::Tensor> state;  // In the order of slots_of.
};

class Store final : public Weights {
 public:
  // Weights start undefined; gradients and optimizer state start at zero. Keeps the references.
  Store(const LocalShard& shard, const comm::Ranks& ranks, const StoreOptions& options);

  at::TensorOptions compute_options() const override {
    return at::TensorOptions(options_.device).dtype(options_.compute_type);
  }
  bool is_trained(ParameterId id) const { return options_.optimizer && table_[id].trainable; }

  at::Tensor stacked_weight(const std::vector<ParameterId>& ids) const override;
  at::Tensor stacked_gradient(const std::vector<ParameterId>& ids) const override;
  at::Tensor batched(int64_t count, const std::function<at::Tensor(int64_t)>& matrix) const override;
  // These units get no gradient and no update, until they are set again.
  const std::set<int64_t>& frozen_units() const { return frozen_units_; }
  void set_frozen_units(std::set<int64_t> units) { frozen_units_ = std::move(units); }
  double gradient_scale() const override { return gradient_scale_; }
  void set_gradient_scale(double scale) { gradient_scale_ = scale; }

  void move_weights(Move move, int64_t unit);
  void move_gradients(Move move, int64_t unit);

  // The rest is for between schedules. A chunk is [rows, row size], or [rows] for a vector.
  at::Tensor read(const Chunk& chunk) const;  // The master if there is one, else the weight.
  at::Tensor read_state(const Chunk& chunk, Slot slot) const;
  at::Tensor read_gradient(const Chunk& chunk) const { return shaped(open_gradient(chunk), chunk); }
  // Sets the weight and its master from a tensor of any type, or a quantised one from its bytes.
  void assign(const Chunk& chunk, const at::Tensor& value);
  void assign_state(const Chunk& chunk, Slot slot, const at::Tensor& value);
  // Once each rank has set its own chunks: where ranks keep whole weights, gives each those of the others.
  void share_weights();

  // These are in store_update.cpp. The chunks of the trained parameters are the same wherever they are kept, so
  // offloading changes no bit, unless they are joined.
  const std::vector<Chunk>& trained_chunks() const { return trained_chunks_; }
  // Over all ranks, the shares of each element of the gradient add up to 1.
  void for_each_gradient(const std::function<void(const at::Tensor&, double share)>& visit) const;
  // Keeps what `change` does to the tensors. It must zero the gradient. A step calls it once for each chunk with one,
  void update(const std::vector<Chunk>& chunks, const std::function<void(const TrainedChunk&)>& change);
  void finish_update();      // and then this.
  void discard_gradients();  // In place of both.

 private:
  using Fill = backend::Buffer::Fill;

  struct Flat {
    std::vector<ParameterId> members;
    int64_t whole_size = 0;
    bool keeps_shards = false;  // `buffer` then has only this rank's own rows of each member.
    backend::Buffer buffer;
    backend::BufferView fetched;  // All of `buffer`. Always open if that is on the device.
    at::Tensor whole;             // For one that keeps shards, while it is in use.
    mutable comm::Pending pending;

    const at::Tensor& in_use() const;
  };

  struct Unit {
    Flat compute, quantised, fp32, gradients;
    backend::Buffer masters;
    std::array<backend::Buffer, slot_kinds> state;
    bool gradients_are_zero = true;  // Offloaded ones then need not be read.

    std::array<Flat*, 3> weights() { return {&compute, &quantised, &fp32}; }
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
  at::Tensor stacked(const Flat& flat, const std::vector<ParameterId>& ids, Position Offsets::* position) const;
  bool continues(const Chunk& run, const Chunk& next) const;
  void join_chunks();
  const Unit& unit_of(ParameterId id) const { return units_[table_[id].unit]; }
  const Flat& weights_of(ParameterId id) const;

  // These are in store_transfers.cpp. `position` picks the member of Offsets that goes with `flat`.
  at::Tensor own_rows(const Flat& flat, ParameterId id, Position Offsets::* position) const;
  comm::Group::Parts shards_of(const Flat& flat, const at::Tensor& whole, Position Offsets::* position,
                               comm::HeldBy held_by) const;
  comm::Pending gather_weights(const Flat& flat, const at::Tensor& whole) const;
  void copy_own_rows(const Flat& flat, Position Offsets::* position, bool into_whole) const;
  void fetch_weights(Flat& flat);
  void send_gradients(Flat& flat, bool is_last);

  backend::BufferView open(const backend::Buffer& buffer, int64_t offset, const Chunk& chunk, Fill fill) const;
  backend::BufferView open_state(const Chunk& chunk, Slot slot, Fill fill) const;
  backend::BufferView open_gradient(const Chunk& chunk) const;
  at::Tensor shaped(const backend::BufferView& view, const Chunk& chunk) const;
  void write(backend::BufferView view, const Chunk& chunk, const at::Tensor& value) const;

  const ParameterTable& table_;
  const comm::Mesh& mesh_;
  const comm::Ranks& ranks_;
  StoreOptions options_;
  std::vector<Unit> units_;
  std::vector<Offsets> offsets_;
  std::vector<Chunk> trained_chunks_;
  double gradient_scale_ = 1;
  std::set<int64_t> frozen_units_;
};

}  // namespace drover::params
