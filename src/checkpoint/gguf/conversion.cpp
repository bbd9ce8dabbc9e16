#include "checkpoint/gguf/conversion.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/layers/per_layer_embedding.h"
#include "model/layers/xielu_mlp.h"

namespace drover::checkpoint::gguf {
namespace {

// Some files hold groups of rows, each with its share of every part.
std::vector<int64_t> ungrouped_order(const params::Parameter& parameter) {
  const int64_t groups = parameter.file.row_groups;
  std::vector<int64_t> order;
  for (int64_t first = 0; const params::Dimension& part : parameter.row_parts) {
    const int64_t share = part.size / groups;
    for (int64_t row = 0; row < part.size; ++row)
      order.push_back(row / share * (parameter.shape[0] / groups) + first + row % share);
    first += share;
  }
  return order;
}

void convert(const LayerConversion& layer, const model::XieluMlpSpec& /*spec*/) {
  layer.add("ffn_up.weight", layer.take("mlp.up_proj.weight"));
  layer.add_output("ffn_down", "mlp.down_proj");
}

void convert(const LayerConversion& layer, const model::PerLayerEmbeddingSpec& spec) {
  Conversion& whole = layer.whole;
  layer.add("inp_gate.weight", layer.take("per_layer_input_gate.weight"));
  layer.add_output("proj", "per_layer_projection");
  if (layer.block > 0) return;
  whole.require(spec.vocab_size == whole.model.vocab_size, "per-layer embeddings for only some of the tokens");
  const std::string prefix = whole.model.names.text_model() + ".";
  whole.file.set_count(whole.key("embedding_length_per_layer_input"), spec.size);
  whole.file.add("per_layer_token_embd.weight", whole.take(prefix + "embed_tokens_per_layer.weight"));
  whole.file.add("per_layer_model_proj.weight", whole.take(prefix + "per_layer_model_projection.weight"));
  whole.file.add("per_layer_proj_norm.weight", whole.take(prefix + "per_layer_projection_norm.weight"));
}

template <typename... Specs>
bool convert_one_of(const LayerConversion& layer, const model::LayerSpec& spec) {
  return ((spec.as<Specs>() != nullptr && (convert(layer, *spec.as<Specs>()), true)) || ...);
}

void convert_layer(const LayerConversion& layer, const model::LayerSpec& spec) {
  using namespace model;
  layer.whole.require(convert_one_of<AttentionSpec, LatentAttentionSpec, MlpSpec, XieluMlpSpec, ExpertsSpec, Mamba2Spec,
                                     DeltaNetSpec, ShortConvSpec, PerLayerEmbeddingSpec>(layer, spec),
                      "layer like one of this model's");
}

// Only Gemma 4's branches have norms: an MLP, and then the experts.
void convert_branches(const LayerConversion& layer, const model::BranchesSpec& spec) {
  for (int number = 1; const model::BranchSpec& branch : spec.branches) {
    if (branch.norm) layer.whole.add_norm(layer.prefix, *branch.norm, layer.name_of("ffn_norm.weight"));
    convert_layer({layer.whole, layer.block, layer.prefix, branch.input_scale, layer.scale * branch.scale},
                  branch.layer);
    if (branch.post_norm)
      layer.whole.add_norm(layer.prefix, *branch.post_norm,
                           layer.name_of(fmt::format("post_ffw_norm_{}.weight", number)));
    ++number;
  }
}

// Empty for the second use of a norm that parallel layers share. Where they have two, the MLP's is the first.
std::string_view norm_name(const Conversion& whole, const model::BlockSpec& block, size_t index) {
  if (!block.is_parallel) return index == 0 ? "attn_norm.weight" : whole.architecture.second_norm;
  if (index == 1) return "attn_norm.weight";
  return block.sublayers[0].norm == block.sublayers[1].norm ? "" : "attn_norm_2.weight";
}

void convert_block(Conversion& whole, int64_t number) {
  constexpr std::array post_norms = {"post_attention_norm.weight", "post_ffw_norm.weight", "post_norm.weight"};
  const model::BlockSpec& block = whole.model.blocks[number];
  LayerConversion layer{whole, number, fmt::format("{}.{}.", whole.model.names.blocks, number)};
  for (size_t index = 0; index < block.sublayers.size(); ++index) {
    const model::SublayerSpec& sublayer = block.sublayers[index];
    layer.scale = whole.architecture.has(scale_keys) ? 1 : sublayer.scale;
    if (const std::string_view name = norm_name(whole, block, index); !name.empty() && !sublayer.norm.is_identity)
      whole.add_norm(layer.prefix, sublayer.norm, layer.name_of(name));
    const auto* const branches = sublayer.layer.as<model::BranchesSpec>();
    branches != nullptr ? convert_branches(layer, *branches) : convert_layer(layer, sublayer.layer);
    if (sublayer.post_norm) whole.add_norm(layer.prefix, *sublayer.post_norm, layer.name_of(post_norms.at(index)));
  }
  if (!block.output_scale_name.empty()) layer.add("layer_output_scale.weight", layer.take(block.output_scale_name));
}

// The activation's trained numbers are keys.
void set_xielu_keys(Conversion& whole) {
  for (const char* name : {"alpha_n", "alpha_p", "beta", "eps"}) {
    std::vector<float> values(whole.model.blocks.size());
    for (size_t block = 0; block < values.size(); ++block)
      values[block] =
          whole.take(fmt::format("{}.{}.mlp.act_fn.{}", whole.model.names.blocks, block, name)).whole().item<float>();
    whole.file.set_reals(fmt::format("xielu.{}", name), values);
  }
}

void convert_ends(Conversion& whole) {
  const model::ModelSpec& model = whole.model;
  const Architecture& architecture = whole.architecture;
  File& file = whole.file;
  double embedding_scale =
      model.embedding_scale / (architecture.has(scaled_embedding) ? std::sqrt(model.hidden_size) : 1);
  double logit_scale = model.logit_scale;
  if (architecture.has(scale_keys)) {
    file.set_real(whole.key("embedding_scale"), std::exchange(embedding_scale, 1));
    file.set_real(whole.key("logit_scale"), 1 / std::exchange(logit_scale, 1));
    file.set_real(whole.key("residual_scale"), model.blocks.front().sublayers.front().scale);
  }
  if (architecture.name == "cohere2") file.set_real(whole.key("logit_scale"), std::exchange(logit_scale, 1));
  whole.require(architecture.name != "gemma2" || model.logit_soft_cap > 0, "logits without a soft cap");
  if (model.logit_soft_cap > 0) file.set_real(whole.key("final_logit_softcapping"), model.logit_soft_cap);

  file.add("token_embd.weight", whole.take(model.names.embedding + ".weight").times(embedding_scale));
  if (model.has_learned_positions())
    file.add("position_embd.weight", whole.take(model.names.position_embedding + ".weight"));
  whole.add_norm("", model.final_norm, fmt::format("{}.weight", architecture.final_norm));
  const bool is_tied = whole.source.table().has_tied_head() && std::abs(embedding_scale - logit_scale) < 1e-6;
  whole.require(is_tied || !architecture.has(tied_head), "output layer apart from the embedding");
  if (!is_tied || architecture.has(own_head))
    file.add("output.weight", whole.take(model.names.head + ".weight").times(logit_scale));
  if (model.head_bias) file.add("output.bias", whole.take(model.names.head + ".bias").times(logit_scale));
}

}  // namespace

void Conversion::require(bool holds, std::string_view lack) const {
  if (holds) return;
  throw InputError({source.config().base_model},
                   fmt::format("this {} model cannot be a GGUF file: llama.cpp's `{}` architecture has no {}",
                               model.family, architecture.name, lack),
                   "Use it as a Hugging Face folder, which `drover merge-lora` writes for an adapter");
}

Rows Conversion::take(const std::string& parameter) {
  const params::ParameterId id = source.table().at(parameter);
  taken.insert(id);
  const params::Parameter& found = source.table()[id];
  const Rows stored{found.shape[0], found.row_size(), [&from = weights, id](int64_t first, int64_t count) {
                      return from.read_merged({id, first, count, first}).to(at::kFloat).reshape({count, -1});
                    }};
  return found.file.row_groups > 1 ? stored.in_order(ungrouped_order(found)) : stored;
}

Rows Conversion::take_norm(const std::string& prefix, const model::NormSpec& norm) {
  const Rows weight = take(fmt::format("{}{}.{}", prefix, norm.name, norm.weight_name));
  return norm.weight == model::NormWeight::weight ? weight
                                                  : weight.mapped([](const at::Tensor& x) { return x.add(1); });
}

void Conversion::add_norm(const std::string& prefix, const model::NormSpec& norm, const std::string& name) {
  file.add(name, take_norm(prefix, norm));
  if (norm.is_layer_norm && norm.layer_norm_has_bias)
    file.add(name.substr(0, name.rfind('.')) + ".bias", take(prefix + norm.name + ".bias"));
}

Rows LayerConversion::take_all(const std::vector<std::string>& modules, std::string_view kind) const {
  std::vector<Rows> parts(modules.size());
  std::ranges::transform(modules, parts.begin(),
                         [&](const std::string& module) { return take(fmt::format("{}.{}", module, kind)); });
  return joined(std::move(parts));
}

void LayerConversion::add_output(const std::string& tensor, const std::string& module, bool has_bias) const {
  add(tensor + ".weight", take(module + ".weight").times(scale));
  if (has_bias) add(tensor + ".bias", take(module + ".bias").times(scale));
}

void set_for_each_block(Conversion& conversion, std::string_view key, const std::vector<int32_t>& values) {
  if (std::ranges::count(values, values.front()) == std::ssize(values))
    return conversion.file.set_count(conversion.key(key), values.front());
  conversion.file.set_counts(conversion.key(key), values);
}

void convert_model(Conversion& conversion) {
  const model::ModelSpec& model = conversion.model;
  File& file = conversion.file;
  file.set_text("general.architecture", std::string(conversion.architecture.name));
  file.set_count(conversion.key("vocab_size"), model.vocab_size);
  file.set_count(conversion.key("context_length"), model.max_positions);
  file.set_count(conversion.key("embedding_length"), model.hidden_size);
  file.set_count(conversion.key("block_count"), std::ssize(model.blocks));
  file.set_real(conversion.key(model.final_norm.is_layer_norm ? "attention.layer_norm_epsilon"
                                                              : "attention.layer_norm_rms_epsilon"),
                model.final_norm.epsilon);
  if (conversion.architecture.name == "gemma4") file.set_count(conversion.key("embedding_length_per_layer_input"), 0);
  set_attention_keys(conversion);
  set_feed_forward_keys(conversion);
  if (!model.layers<model::XieluMlpSpec>().empty()) set_xielu_keys(conversion);
  convert_ends(conversion);
  for (int64_t block = 0; block < std::ssize(model.blocks); ++block) convert_block(conversion, block);
  const params::ParameterTable& table = conversion.source.table();
  for (params::ParameterId id = 0; id < table.size(); ++id)
    conversion.require(table[id].is_of_adapter() || table.is_of_tower(table[id]) || conversion.taken.contains(id),
                       "tensor for " + table[id].name);
}

}  // namespace drover::checkpoint::gguf
