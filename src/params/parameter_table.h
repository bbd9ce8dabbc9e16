// Every tensor of a model, as its layers declared them. Storage, loading, export, adapters and the optimizer all work
// from this table.
#pragma once

#include <map>

#include "params/parameter.h"

namespace drover::params {

// Of one pair of LoRA matrices.
struct LoraSize {
  int64_t rank = 0;
  float scale = 0;
};

// What the LoRA matrices of a table share.
struct LoraScaling {
  float scale = 0;  // Of those that no pattern gives another.
  float dropout = 0;
};

// A table describes the whole model, or with `local_shard` one rank's part of it.
// A unit is what is fetched, sharded and scheduled as one: those of a vision tower if there is one, the embedding, then
// each block, and last the head with the final norm. Matrices that are multiplied as one are neighbours among the
// matrices, and their biases among the vectors. The order of the parameters fixes the order of the gradient norm's sum,
// and checkpoints record a digest in that order.
class ParameterTable {
 public:
  explicit ParameterTable(int64_t units, int64_t tower_units = 0) : units_(units), tower_units_(tower_units) {}

  ParameterId add(Parameter parameter);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  int64_t size() const { return std::ssize(parameters_); }
  const Parameter& operator[](ParameterId id) const { return parameters_[id]; }
  std::optional<ParameterId> find(const std::string& name) const;  // By either name.
  ParameterId at(const std::string& name) const { return ids_.at(name); }

  int64_t units() const { return units_; }
  int64_t head_unit() const { return units_ - 1; }
  int64_t embedding_unit() const { return tower_units_; }
  Range block_units() const { return {tower_units_ + 1, units_ - tower_units_ - 2}; }  // Of the text model.
  bool is_of_tower(const Parameter& parameter) const { return parameter.unit < tower_units_; }
  // Whether a unit starts from hidden states, which can be offloaded or recomputed from.
  bool takes_hidden_states(int64_t unit) const { return unit != 0 && unit != embedding_unit() && unit != head_unit(); }
  bool trains_tower() const { return first_trainable_unit() < tower_units_; }
  int64_t first_trainable_unit() const;  // units() if there is none.
  int64_t count_elements(bool trainable_only) const;
  // Whether the head is the embedding, which is then parameter 0.
  bool has_tied_head() const { return !parameters_.front().tied_name.empty(); }
  const LoraScaling& lora() const { return lora_; }

  // Of the whole model, also in a rank's table.
  const std::vector<Dimension>& split_dimensions() const { return split_dimensions_; }  // Each once.
  int64_t experts() const { return experts_; }                                          // In a block, or 0.
  double linear_weights_per_token() const { return linear_weights_per_token_; }

  void set_trainable(ParameterId id, bool trainable) {
    parameters_[id].trainable = trainable && !parameters_[id].policy.is_buffer;
  }
  void set_rate_factor(ParameterId id, double factor) { parameters_[id].rate_factor = factor; }
  void set_shared(ParameterId id) { parameters_[id].is_shared = true; }
  void set_rounded(ParameterId id) { parameters_[id].is_rounded = true; }
  void quantise(ParameterId id, kernels::Quantisation kind) { parameters_[id].quantisation = kind; }
  void set_initialiser(ParameterId id, const Initialiser& initialiser) { parameters_[id].initialiser = initialiser; }
  void set_file(ParameterId id, FileMapping file) { parameters_[id].file = std::move(file); }
  void place(ParameterId id, std::vector<int64_t> shape, Placement placement);
  void set_lora(const LoraScaling& scaling) { lora_ = scaling; }
  void untie_head();
  // For a linear layer, the token embedding or the head. The last two must not be tied.
  void add_lora(ParameterId target, const LoraSize& size);
  void add_magnitude(ParameterId linear);

 private:
  std::vector<Parameter> parameters_;
  std::map<std::string, ParameterId> ids_;
  int64_t units_;
  int64_t tower_units_;
  LoraScaling lora_;
  std::vector<Dimension> split_dimensions_;
  int64_t experts_ = 0;
  double linear_weights_per_token_ = 0;
};

std::string lora_a_name(const std::string& module);
std::string lora_b_name(const std::string& module);
std::string magnitude_name(const std::string& module);
std::string token_rows_name(const std::string& module);
// An embedding's A is held as [vocab_size, rank], so that a token has a row, and its B is [hidden_size, rank].
std::string lora_embedding_a_name(const std::string& module);
std::string lora_embedding_b_name(const std::string& module);

}  // namespace drover::params
