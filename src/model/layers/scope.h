// Where in a model a layer is being built. A layer's constructor names its parameters through it, as an nn.Module's
// does.
//
// Each layer is built twice. The first time fills the whole model's table. The second finds the same parameters in one
// rank's table, beside any adapters.
#pragma once

#include "params/parameter_table.h"

namespace drover::model {

// What all of a model's linear layers have in common.
struct LinearStyle {
  params::Initialiser initialiser;
  bool transposed_in_files = false;
  bool fused_is_one_matrix_for_muon = false;
  // Gemma 4's tower keeps each matrix of a block in a submodule, and may clamp its input and output.
  enum class Wrapper { none, plain, clipping } wrapper = Wrapper::none;
};

class Scope {
 public:
  // Both keep the reference.
  static Scope declaring(params::ParameterTable& table, int64_t hidden_size, const LinearStyle& linears);
  static Scope on_rank(const params::ParameterTable& table, int64_t hidden_size, const LinearStyle& linears,
                       int64_t tensor_ranks, int64_t tensor_rank);

  Scope in_unit(int64_t unit) const;
  Scope in_module(const std::string& module) const;
  // A vision tower has sizes of its own, and no sequence parallelism.
  Scope in_tower(int64_t hidden_size, const LinearStyle& linears) const;
  Scope in_expert(const params::ExpertPlace& expert) const;

  // Its name is relative to this scope, and its shape is that of the whole. A second call with a name gives the first.
  params::ParameterId parameter(params::Parameter parameter) const;

  std::string full_name(const std::string& name) const { return prefix_ + name; }
  const params::ParameterTable& table() const { return *table_; }
  int64_t unit() const { return unit_; }
  int64_t hidden_size() const { return hidden_size_; }
  params::Dimension hidden() const { return params::Dimension::whole(hidden_size_); }
  const LinearStyle& linears() const { return linears_; }
  // This tensor-parallel rank's part.
  Range local(const params::Dimension& dimension) const { return dimension.part(tensor_ranks_, tensor_rank_); }

 private:
  Scope() = default;

  const params::ParameterTable* table_ = nullptr;
  params::ParameterTable* to_fill_ = nullptr;
  int64_t hidden_size_ = 0;
  LinearStyle linears_;
  int64_t tensor_ranks_ = 1;
  int64_t tensor_rank_ = 0;
  int64_t unit_ = 0;
  bool is_in_tower_ = false;
  std::string prefix_;
  std::optional<params::ExpertPlace> expert_;
};

}  // namespace drover::model
