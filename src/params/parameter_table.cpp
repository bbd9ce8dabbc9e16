#include "params/parameter_table.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace drover::params {

std::string lora_a_name(const std::string& module) { return module + ".lora_A.weight"; }
std::string lora_b_name(const std::string& module) { return module + ".lora_B.weight"; }
std::string magnitude_name(const std::string& module) { return module + ".lora_magnitude_vector"; }
std::string token_rows_name(const std::string& module) { return module + ".token_adapter.trainable_tokens_delta"; }
std::string lora_embedding_a_name(const std::string& module) { return module + ".lora_embedding_A"; }
std::string lora_embedding_b_name(const std::string& module) { return module + ".lora_embedding_B"; }

ParameterId ParameterTable::add(Parameter parameter) {
  const Range all{0, parameter.shape[0]};
  parameter.placement = {.whole_rows = all.count, .rows = {all}, .own = all};
  parameter.trainable = parameter.trainable && !parameter.policy.is_buffer;
  if (parameter.initialiser.kind == Initialiser::Kind::fan_in)
    parameter.initialiser = {Initialiser::Kind::uniform, static_cast<float>(1 / std::sqrt(parameter.row_size()))};

  const auto note_split = [&](const Dimension& dimension) {
    if (std::ranges::count(split_dimensions_, dimension) == 0) split_dimensions_.push_back(dimension);
  };
  std::ranges::for_each(parameter.row_parts, note_split);
  if (parameter.columns) note_split(*parameter.columns);
  const ExpertPlace expert = parameter.expert.value_or(ExpertPlace{.count = 1, .per_token = 1});
  if (parameter.expert) experts_ = experts_ == 0 ? expert.count : std::min(experts_, expert.count);
  if (parameter.is_block_linear() && !is_of_tower(parameter) && expert.index < expert.per_token)
    linear_weights_per_token_ += static_cast<double>(parameter.shape[0]) * static_cast<double>(parameter.row_size());

  ids_[parameter.name] = size();
  if (!parameter.tied_name.empty()) ids_[parameter.tied_name] = size();
  parameters_.push_back(std::move(parameter));
  return size() - 1;
}

void ParameterTable::place(ParameterId id, std::vector<int64_t> shape, Placement placement) {
  parameters_[id].shape = std::move(shape);
  parameters_[id].placement = std::move(placement);
}

std::optional<ParameterId> ParameterTable::find(const std::string& name) const {
  const auto found = ids_.find(name);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

int64_t ParameterTable::first_trainable_unit() const {
  int64_t first = units_;
  for (const Parameter& parameter : parameters_) first = parameter.trainable ? std::min(first, parameter.unit) : first;
  return first;
}

int64_t ParameterTable::count_elements(bool trainable_only) const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.trainable || !trainable_only ? parameter.size() : 0;
  return count;
}

void ParameterTable::untie_head() {
  Parameter head = parameters_.front();
  head.name = std::exchange(parameters_.front().tied_name, "");
  head.tied_name.clear();
  head.file = {};
  head.role = Role::head;
  head.unit = head_unit();
  add(std::move(head));
}

void ParameterTable::add_lora(ParameterId target, const LoraSize& size) {
  const auto [rank, scale] = size;
  const Parameter base = parameters_[target];
  if (base.role == Role::token_embedding) {
    // Here PEFT starts A at zero, and draws B.
    add({.name = lora_embedding_a_name(base.module()),
         .shape = {base.shape[0], rank},
         .role = Role::lora_a,
         .policy = Policy::matrix(),
         .file = {.transposed = true},
         .row_parts = base.row_parts,
         .unit = base.unit,
         .lora_scale = scale});
    add({.name = lora_embedding_b_name(base.module()),
         .shape = {base.shape[1], rank},
         .role = Role::lora_b,
         .initialiser = Initialiser::normal(1),
         .policy = Policy::matrix(),
         .has_partial_gradient = true,
         .unit = base.unit});
    return;
  }
  // PEFT's start: A as torch.nn.Linear draws it, and B zero.
  // Each is split as the side of the base that it touches. The other sees only a rank's part of the matmul.
  add({.name = lora_a_name(base.module()),
       .shape = {rank, base.shape[1]},
       .role = Role::lora_a,
       .initialiser = {Initialiser::Kind::fan_in},
       .policy = Policy::matrix(),
       .columns = base.columns,
       .has_partial_gradient = !base.columns,
       .expert = base.expert,
       .unit = base.unit,
       .lora_scale = scale});
  add({.name = lora_b_name(base.module()),
       .shape = {base.shape[0], rank},
       .role = Role::lora_b,
       .policy = base.policy,
       .file = {.row_groups = base.file.row_groups},
       .row_parts = base.row_parts,
       .has_partial_gradient = base.row_parts.empty(),
       .expert = base.expert,
       .unit = base.unit});
}

// transformers decays it, like all but biases and norms. In bf16 it would lose the small changes that training makes.
void ParameterTable::add_magnitude(ParameterId linear) {
  const Parameter base = parameters_[linear];
  add({.name = magnitude_name(base.module()),
       .shape = {base.shape[0]},
       .role = Role::magnitude,
       .policy = {.decays = true, .is_exported_in_fp32 = true},
       .file = {.row_groups = base.file.row_groups},
       .row_parts = base.row_parts,
       .has_partial_gradient = base.row_parts.empty(),
       .unit = base.unit});
}

}  // namespace drover::params
