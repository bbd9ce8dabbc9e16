#include "plan/parameter_table.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace drover {
namespace {

Initialiser normal(float deviation) { return {Initialiser::Kind::normal, deviation}; }

}  // namespace

int64_t Parameter::size() const { return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies()); }

std::vector<int64_t> Parameter::file_shape() const {
  return transposed_in_files ? std::vector(shape.rbegin(), shape.rend()) : shape;
}

std::string lora_a_name(const std::string& module) { return module + ".lora_A.weight"; }
std::string lora_b_name(const std::string& module) { return module + ".lora_B.weight"; }

ParameterTable::ParameterTable(const ModelDescription& model) : units_(std::ssize(model.blocks) + 2) {
  const ModuleNames& names = model.names;
  const Initialiser initialiser = normal(model.initial_deviation);
  const std::string head = names.head + ".weight";
  add({.name = names.embedding + ".weight",
       .shape = {model.vocabulary, model.width},
       .role = Role::token_embedding,
       .initialiser = initialiser,
       .tied_name = model.tied_head ? head : ""});
  if (!model.rotary) {
    add({names.position_embedding + ".weight",
         {model.max_positions, model.width},
         Role::position_embedding,
         0,
         initialiser});
  }
  for (int64_t block = 0; block < std::ssize(model.blocks); ++block) add_block(model, block);
  add_norm(model, names.final_norm, units_ - 1, model.width);
  if (!model.tied_head) add({head, {model.vocabulary, model.width}, Role::head, units_ - 1, initialiser});
}

void ParameterTable::add(Parameter parameter) {
  ids_[parameter.name] = size();
  if (!parameter.tied_name.empty()) ids_[parameter.tied_name] = size();
  rows_.push_back(std::move(parameter));
}

void ParameterTable::add_norm(const ModelDescription& model, const std::string& module, int64_t unit, int64_t width) {
  add({module + ".weight", {width}, Role::norm, unit, {.value = 1}});
  if (model.layer_norm) add({module + ".bias", {width}, Role::norm, unit});
}

void ParameterTable::add_block(const ModelDescription& model, int64_t block) {
  const ModuleNames& names = model.names;
  const int64_t unit = block + 1;
  // `widths` are the layer's logical parts. A family stores them as a matrix each, or as one.
  const auto add_linear = [&](const std::vector<std::string>& modules, std::vector<int64_t> widths, int64_t inputs,
                              Role role, bool bias) {
    if (modules.size() == 1) widths = {std::reduce(widths.begin(), widths.end())};
    for (size_t part = 0; part < modules.size(); ++part) {
      const std::string module = names.in_block(block, modules[part]);
      add({.name = module + ".weight",
           .shape = {widths[part], inputs},
           .role = role,
           .unit = unit,
           .initialiser =
               normal(role == Role::output_linear ? model.residual_initial_deviation : model.initial_deviation),
           .transposed_in_files = model.linears_transposed_in_files});
      if (bias) add({module + ".bias", {widths[part]}, Role::bias, unit});
    }
  };

  add_norm(model, names.in_block(block, names.attention_norm), unit, model.width);
  add_linear(names.query_key_value, {model.query_width(), model.key_width(), model.key_width()}, model.width,
             Role::input_linear, model.query_key_value_bias);
  if (model.query_key_norm) {
    add_norm(model, names.in_block(block, names.query_norm), unit, model.head_size);
    add_norm(model, names.in_block(block, names.key_norm), unit, model.head_size);
  }
  add_linear({names.attention_output}, {model.width}, model.query_width(), Role::output_linear,
             model.attention_output_bias);
  add_norm(model, names.in_block(block, names.mlp_norm), unit, model.width);
  add_linear(names.mlp_input, std::vector(model.gated_mlp ? 2 : 1, model.mlp_width), model.width, Role::input_linear,
             model.mlp_bias);
  add_linear({names.mlp_output}, {model.width}, model.mlp_width, Role::output_linear, model.mlp_bias);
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

void ParameterTable::add_lora(ParameterId linear, int64_t rank, const LoraScaling& scaling) {
  const Parameter base = rows_[linear];
  // PEFT's start: A as torch.nn.Linear draws it, and B zero.
  const Initialiser drawn{Initialiser::Kind::uniform, static_cast<float>(1 / std::sqrt(base.shape[1]))};
  add({lora_a_name(base.module()), {rank, base.shape[1]}, Role::lora_a, base.unit, drawn});
  add({lora_b_name(base.module()), {base.shape[0], rank}, Role::lora_b, base.unit});
  lora_ = scaling;
}

}  // namespace drover
