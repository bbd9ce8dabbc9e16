#include "model/layers/scope.h"

namespace drover::model {

Scope Scope::declaring(params::ParameterTable& table, int64_t hidden_size, const LinearStyle& linears) {
  Scope scope = on_rank(table, hidden_size, linears, 1, 0);
  scope.to_fill_ = &table;
  return scope;
}

Scope Scope::on_rank(const params::ParameterTable& table, int64_t hidden_size, const LinearStyle& linears,
                     int64_t tensor_ranks, int64_t tensor_rank) {
  Scope scope;
  scope.table_ = &table;
  scope.hidden_size_ = hidden_size;
  scope.linears_ = linears;
  scope.tensor_ranks_ = tensor_ranks;
  scope.tensor_rank_ = tensor_rank;
  return scope;
}

Scope Scope::in_unit(int64_t unit) const {
  Scope inner = *this;
  inner.unit_ = unit;
  return inner;
}

Scope Scope::in_module(const std::string& module) const {
  Scope inner = *this;
  inner.prefix_ += module + ".";
  return inner;
}

Scope Scope::in_tower(int64_t hidden_size, const LinearStyle& linears) const {
  Scope inner = *this;
  inner.hidden_size_ = hidden_size;
  inner.linears_ = linears;
  inner.is_in_tower_ = true;
  return inner;
}

Scope Scope::in_expert(const params::ExpertPlace& expert) const {
  Scope inner = in_module(std::to_string(expert.index));
  inner.expert_ = expert;
  return inner;
}

params::ParameterId Scope::parameter(params::Parameter parameter) const {
  parameter.name = full_name(parameter.name);
  if (to_fill_ == nullptr || table_->find(parameter.name)) return table_->at(parameter.name);
  parameter.unit = unit_;
  parameter.expert = expert_;
  if (is_in_tower_) parameter.is_on_residual = false;
  return to_fill_->add(std::move(parameter));
}

}  // namespace drover::model
