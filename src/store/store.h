// Owns every weight, gradient and optimizer state, in flat buffers for each unit. Layers keep handles, and ask again
// whenever they need a tensor.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "plan/parameter_table.h"

namespace drover {

struct StoreOptions {
  at::Device device = at::kCPU;
  at::ScalarType compute_type = at::kFloat;  // Of matrices. Vectors are always fp32.
  // Set for training: how many fp32 numbers the optimizer keeps for each weight.
  std::optional<int64_t> optimizer_slots;
};

class Store {
 public:
  // Weights start undefined; gradients and optimizer state start at zero.
  Store(const ParameterTable& table, const StoreOptions& options);

  at::TensorOptions compute_options() const { return at::TensorOptions(options_.device).dtype(options_.compute_type); }

  // What layers compute with.
  const at::Tensor& weight(ParameterId id) const { return entries_[id].weight; }
  // Neighbours in the table, stacked along their first dimension without a copy.
  at::Tensor stacked_weight(const std::vector<ParameterId>& ids) const;

  // These are fp32, and undefined unless the parameter is being trained. The master may be the weight itself.
  const at::Tensor& master(ParameterId id) const { return entries_[id].master; }
  const at::Tensor& gradient(ParameterId id) const { return entries_[id].gradient; }
  const at::Tensor& optimizer_state(ParameterId id, int64_t slot) const { return entries_[id].state[slot]; }

  const std::vector<ParameterId>& trained() const { return trained_; }

  // Sets the weight and its master from a tensor of any type.
  void assign(ParameterId id, const at::Tensor& value);

 private:
  struct Entry {
    at::Tensor weight;
    at::Tensor master;
    at::Tensor gradient;
    std::vector<at::Tensor> state;
  };

  void allocate_unit(const ParameterTable& table, const std::vector<ParameterId>& ids);

  StoreOptions options_;
  std::vector<Entry> entries_;
  std::vector<ParameterId> trained_;
};

}  // namespace drover
