#include "plan/parameter_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

namespace drover {
namespace {

Initialiser as_torch_linear(int64_t columns) {
  return {Initialiser::Kind::uniform, static_cast<float>(1 / std::sqrt(columns))};
}

Initialiser matrix_start(const ModelDescription& model, float deviation, int64_t columns) {
  return model.starts_as_pytorch ? as_torch_linear(columns) : Initialiser{Initialiser::Kind::normal, deviation};
}

}  // namespace

int64_t width_of(const ModelDescription& model, Split split) {
  return std::array{model.width,     model.query_width(), model.key_width(),
                    model.mlp_width, model.experts.width, model.vocabulary}[static_cast<size_t>(split)];
}

int64_t Parameter::size() const { return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()); }

std::vector<int64_t> Parameter::file_shape() const {
  return transposed_in_files ? std::vector(shape.rbegin(), shape.rend()) : shape;
}

std::string lora_a_name(const std::string& module) { return module + ".lora_A.weight"; }
std::string lora_b_name(const std::string& module) { return module + ".lora_B.weight"; }
std::string lora_embedding_a_name(const std::string& module) { return module + ".lora_embedding_A"; }
std::string lora_embedding_b_name(const std::string& module) { return module + ".lora_embedding_B"; }

ParameterTable::ParameterTable(const ModelDescription& model) : units_(std::ssize(model.blocks) + 2) {
  const ModuleNames& names = model.names;
  const Initialiser initialiser = matrix_start(model, model.initial_deviation, model.width);
  const std::string head = names.head + ".weight";
  add({.name = names.embedding + ".weight",
       .shape = {model.vocabulary, model.width},
       .role = Role::token_embedding,
       .initialiser = initialiser,
       .tied_name = model.tied_head ? head : "",
       .row_splits = {Split::vocabulary}});
  if (!model.rotary) {
    add({names.position_embedding + ".weight",
         {model.max_positions, model.width},
         Role::position_embedding,
         0,
         initialiser});
  }
  for (int64_t block = 0; block < std::ssize(model.blocks); ++block) add_block(model, block);
  add_norm(model, names.final_norm, units_ - 1, model.width);
  if (model.scalar_head)
    add({head, {model.judges_steps ? 2 : 1, model.width}, Role::scalar_head, units_ - 1, initialiser});
  if (model.judges_steps) add({names.head + ".bias", {2}, Role::scalar_head, units_ - 1});
  if (model.scalar_head || model.tied_head) return;
  add({.name = head,
       .shape = {model.vocabulary, model.width},
       .role = Role::head,
       .unit = units_ - 1,
       .initialiser = initialiser,
       .row_splits = {Split::vocabulary}});
}

void ParameterTable::add(Parameter parameter) {
  const Range all{0, parameter.shape[0]};
  parameter.placement = {.whole_rows = all.count, .rows = {all}, .own = all};
  ids_[parameter.name] = size();
  if (!parameter.tied_name.empty()) ids_[parameter.tied_name] = size();
  rows_.push_back(std::move(parameter));
}

void ParameterTable::add_norm(const ModelDescription& model, const std::string& module, int64_t unit, int64_t width,
                              bool serves_all_parts) {
  if (model.norm_gain == Gain::none || find(module + ".weight")) return;
  Parameter row{.name = module + ".weight",
                .shape = {width},
                .role = Role::norm,
                .unit = unit,
                .initialiser = {.value = model.norm_gain == Gain::weight ? 1.0F : 0.0F},
                .serves_all_parts = serves_all_parts};
  add(row);
  row.name = module + ".bias";
  row.initialiser = {};
  if (model.layer_norm) add(row);
}

void ParameterTable::add_block(const ModelDescription& model, int64_t block) {
  const ModuleNames& names = model.names;
  const int64_t unit = block + 1;
  const auto add_linear = [&](const std::string& name, const std::vector<Split>& outputs, Split inputs, bool bias) {
    const std::string module = names.in_block(block, name);
    const bool writes_stream = outputs.empty();
    int64_t rows = writes_stream ? model.width : 0;
    for (const Split split : outputs) rows += width_of(model, split);
    const int64_t groups = model.heads_grouped_in_files && outputs.size() == 3 ? model.key_value_heads : 1;
    const float output_deviation =
        inputs == Split::query ? model.attention_output_deviation : model.mlp_output_deviation;
    add({.name = module + ".weight",
         .shape = {rows, width_of(model, inputs)},
         .role = writes_stream ? Role::output_linear : Role::input_linear,
         .unit = unit,
         .initialiser =
             matrix_start(model, writes_stream ? output_deviation : model.initial_deviation, width_of(model, inputs)),
         .transposed_in_files = model.linears_transposed_in_files,
         .row_splits = outputs,
         .row_groups = groups,
         .column_split = inputs});
    if (bias)
      add({.name = module + ".bias",
           .shape = {rows},
           .role = Role::bias,
           .unit = unit,
           .row_splits = outputs,
           .row_groups = groups});
  };
  // A family stores a layer's logical parts as a matrix each, or as one.
  const auto add_input = [&](const std::vector<std::string>& modules, const std::vector<Split>& parts, bool bias) {
    for (size_t part = 0; part < modules.size(); ++part) {
      add_linear(modules[part], modules.size() == 1 ? parts : std::vector{parts[part]}, Split::none, bias);
    }
  };

  add_norm(model, names.in_block(block, names.attention_norm), unit, model.width);
  add_input(names.query_key_value, {Split::query, Split::key_value, Split::key_value}, model.query_key_value_bias);
  if (model.query_key_norm) {
    add_norm(model, names.in_block(block, names.query_norm), unit, model.head_size, true);
    add_norm(model, names.in_block(block, names.key_norm), unit, model.head_size, true);
  }
  add_linear(names.attention_output, {}, Split::query, model.attention_output_bias);
  for (const std::string& norm : {names.attention_output_norm, names.mlp_norm, names.mlp_output_norm}) {
    if (!norm.empty()) add_norm(model, names.in_block(block, norm), unit, model.width);
  }
  if (!model.blocks[block].has_experts) {
    add_input(names.mlp_input, std::vector(model.gated_mlp ? 2 : 1, Split::mlp), model.mlp_bias);
    add_linear(names.mlp_output, {}, Split::mlp, model.mlp_bias);
    return;
  }
  add({.name = names.in_block(block, names.router) + ".weight",
       .shape = {model.experts.count, model.width},
       .role = Role::router,
       .unit = unit,
       .initialiser = matrix_start(model, model.initial_deviation, model.width),
       .serves_all_parts = true});
  for (int64_t expert = 0; expert < model.experts.count; ++expert) {
    const ParameterId first = size();
    add_input(names.in_expert(expert, names.expert_input), {Split::expert, Split::expert}, false);
    add_linear(names.in_expert(expert, {names.expert_output}).front(), {}, Split::expert, false);
    for (ParameterId id = first; id < size(); ++id) rows_[id].expert = expert;
  }
}

void ParameterTable::place(ParameterId id, std::vector<int64_t> shape, Placement placement) {
  rows_[id].shape = std::move(shape);
  rows_[id].placement = std::move(placement);
}

std::optional<ParameterId> ParameterTable::find(const std::string& name) const {
  const auto found = ids_.find(name);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

int64_t ParameterTable::first_trainable_unit() const {
  int64_t first = units_;
  for (const Parameter& row : rows_) first = row.trainable ? std::min(first, row.unit) : first;
  return first;
}

int64_t ParameterTable::count_elements(bool trainable_only) const {
  int64_t count = 0;
  for (const Parameter& row : rows_) count += row.trainable || !trainable_only ? row.size() : 0;
  return count;
}

void ParameterTable::untie_head() {
  Parameter head = rows_.front();
  head.name = std::exchange(rows_.front().tied_name, "");
  head.tied_name.clear();
  head.role = Role::head;
  head.unit = units_ - 1;
  add(std::move(head));
}

void ParameterTable::add_lora(ParameterId target, int64_t rank, const LoraScaling& scaling) {
  const Parameter base = rows_[target];
  lora_ = scaling;
  if (base.role == Role::token_embedding) {
    // Here PEFT starts A at zero, and draws B.
    add({.name = lora_embedding_a_name(base.module()),
         .shape = {base.shape[0], rank},
         .role = Role::lora_a,
         .transposed_in_files = true,
         .row_splits = base.row_splits});
    add({.name = lora_embedding_b_name(base.module()),
         .shape = {base.shape[1], rank},
         .role = Role::lora_b,
         .initialiser = {Initialiser::Kind::normal, 1},
         .serves_all_parts = true});
    return;
  }
  // PEFT's start: A as torch.nn.Linear draws it, and B zero.
  // Each is split as the side of the base that it touches. The other sees only a rank's part of the product.
  add({.name = lora_a_name(base.module()),
       .shape = {rank, base.shape[1]},
       .role = Role::lora_a,
       .unit = base.unit,
       .initialiser = as_torch_linear(base.shape[1]),
       .column_split = base.column_split,
       .serves_all_parts = base.role != Role::output_linear,
       .expert = base.expert});
  add({.name = lora_b_name(base.module()),
       .shape = {base.shape[0], rank},
       .role = Role::lora_b,
       .unit = base.unit,
       .row_splits = base.row_splits,
       .row_groups = base.row_groups,
       .serves_all_parts = base.role == Role::output_linear,
       .expert = base.expert});
}

}  // namespace drover
