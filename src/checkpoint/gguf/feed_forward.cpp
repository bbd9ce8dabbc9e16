#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/gguf/conversion.h"
#include "model/layers/xielu_mlp.h"

namespace drover::checkpoint::gguf {
namespace {

void check_activation(Conversion& whole, kernels::Activation activation) {
  if (activation == kernels::Activation::gelu && whole.architecture.activation == kernels::Activation::gelu_tanh) {
    whole.deviations.insert("computes GELU with the tanh approximation");
  } else {
    whole.require(activation == whole.architecture.activation, "choice of the activation function");
  }
}

// `suffix` ends the tensors' names.
void add_mlp(const LayerConversion& layer, const model::MlpSpec& spec, const std::string& suffix) {
  Conversion& whole = layer.whole;
  check_activation(whole, spec.activation);
  whole.require(!spec.bias || (whole.architecture.has(mlp_bias) && suffix.empty()), "bias in the MLP");
  const auto add_inputs = [&](const char* kind) {
    const Rows all = layer.take_all(spec.input_names, kind);
    const int64_t gate = spec.is_gated && !whole.architecture.has(fused_gate) ? spec.intermediate_size : 0;
    if (gate > 0) layer.add(fmt::format("ffn_gate{}.{}", suffix, kind), all.part(0, gate).times(spec.gate_scale));
    layer.add(fmt::format("ffn_up{}.{}", suffix, kind), all.part(gate, all.count - gate));
  };
  add_inputs("weight");
  if (spec.bias) add_inputs("bias");
  layer.add_output("ffn_down" + suffix, spec.output_name, spec.bias);
}

void set_expert_keys(Conversion& whole, const model::ExpertsSpec& spec) {
  const model::RouterSpec& router = spec.router;
  File& file = whole.file;
  file.set_count(whole.key("expert_count"), spec.count);
  file.set_count(whole.key("expert_used_count"), spec.per_token);
  file.set_count(whole.key("expert_feed_forward_length"), spec.intermediate_size);
  constexpr int64_t softmax = 1, sigmoid = 2;
  file.set_count(whole.key("expert_gating_func"), router.uses_sigmoid ? sigmoid : softmax);
  const int64_t shared = spec.shared ? spec.shared->intermediate_size : 0;
  file.set_count(whole.key("expert_shared_feed_forward_length"), shared);
  file.set_count(whole.key("expert_shared_count"), shared / spec.intermediate_size);
  whole.require(spec.shared || !whole.architecture.has(routing_keys) || whole.architecture.name == "afmoe",
                "block without a shared expert");
  if (spec.latent_size) file.set_count(whole.key("moe_latent_size"), *spec.latent_size);
  if (whole.architecture.has(routing_keys)) {
    file.set_flag(whole.key("expert_weights_norm"), router.epsilon.has_value());
    file.set_real(whole.key("expert_weights_scale"), router.scale);
  } else {
    whole.require(router.epsilon.has_value(), "router whose top k weights are not normalised");
  }
  if (router.groups.per_token < router.groups.count) {
    file.set_count(whole.key("expert_group_count"), router.groups.count);
    file.set_count(whole.key("expert_group_used_count"), router.groups.per_token);
    if (router.groups.scores_summed != 2)
      whole.deviations.insert("ranks a group of experts by its two best scores, and this model by its best");
  }
  if (spec.capacity_factor) whole.deviations.insert("drops no token that is over an expert's capacity");
}

void add_router(const LayerConversion& layer, const model::ExpertsSpec& spec) {
  const model::RouterSpec& router = spec.router;
  layer.add("ffn_gate_inp.weight", layer.take(router.name + ".weight"));
  if (router.bias) layer.add("ffn_gate_inp.bias", layer.take(router.name + ".bias"));
  if (router.norm) layer.add("ffn_gate_inp.scale", layer.whole.take_norm(layer.prefix, *router.norm));
  if (!router.expert_scale_name.empty()) layer.add("ffn_down_exps.scale", layer.take(router.expert_scale_name));
  if (router.uses_sigmoid)
    layer.add("exp_probs_b.bias", router.selection_bias_name.empty() ? rows_of(at::zeros({spec.count}))
                                                                     : layer.take(router.selection_bias_name));
}

// gpt-oss's have the gate and the up projection in turns.
void add_interleaved_biases(const LayerConversion& layer, const model::ExpertsSpec& spec) {
  const Rows both = layer.take(spec.experts_name + ".gate_up_proj_bias");
  for (int64_t first = 0; const char* name : {"ffn_gate_exps.bias", "ffn_up_exps.bias"}) {
    Rows one = both.mapped([start = first++](const at::Tensor& x) { return x.slice(1, start, std::nullopt, 2); });
    one.columns /= 2;
    layer.add(name, one);
  }
  layer.add("ffn_down_exps.bias", layer.take(spec.experts_name + ".down_proj_bias"));
}

}  // namespace

void set_feed_forward_keys(Conversion& conversion) {
  const auto mlps = layer_of_each_block<model::MlpSpec>(conversion.model);
  const auto xielus = layer_of_each_block<model::XieluMlpSpec>(conversion.model);
  const auto experts = layer_of_each_block<model::ExpertsSpec>(conversion.model);
  const auto first_sparse = std::ranges::find_if(experts, std::identity());
  const bool may_lead = conversion.architecture.has(leading_dense);
  std::vector<int32_t> sizes;
  for (int64_t block = 0; block < std::ssize(mlps); ++block) {
    sizes.push_back(static_cast<int32_t>(mlps[block] != nullptr      ? mlps[block]->intermediate_size
                                         : xielus[block] != nullptr  ? xielus[block]->intermediate_size
                                         : experts[block] != nullptr ? experts[block]->intermediate_size
                                                                     : 0));
    const bool is_dense = mlps[block] != nullptr && experts[block] == nullptr;
    conversion.require(
        !is_dense || first_sparse == experts.end() || (may_lead && block < first_sparse - experts.begin()),
        "plain MLP at this place among blocks with experts");
  }
  set_for_each_block(conversion, "feed_forward_length", may_lead ? std::vector{sizes.front()} : sizes);
  conversion.require(first_sparse != experts.end() || !(may_lead || conversion.architecture.name.ends_with("moe") ||
                                                        conversion.architecture.name == "qwen3next"),
                     "model without experts");
  if (may_lead) conversion.file.set_count(conversion.key("leading_dense_block_count"), first_sparse - experts.begin());
  if (first_sparse != experts.end()) set_expert_keys(conversion, **first_sparse);
}

void convert(const LayerConversion& layer, const model::MlpSpec& spec) { add_mlp(layer, spec, ""); }

void convert(const LayerConversion& layer, const model::ExpertsSpec& spec) {
  Conversion& whole = layer.whole;
  check_activation(whole, spec.activation);
  add_router(layer, spec);
  if (spec.input_norm) whole.add_norm(layer.prefix, *spec.input_norm, layer.name_of("pre_ffw_norm_2.weight"));
  const bool is_interleaved = spec.files == model::ExpertFiles::interleaved;
  const int64_t size = spec.intermediate_size, width = spec.latent_size.value_or(whole.model.hidden_size);
  std::vector<Rows> gates, ups, downs;
  for (int64_t expert = 0; expert < spec.count; ++expert) {
    const auto take = [&](const std::string& module) {
      return layer.take(fmt::format("{}.{}.{}.weight", spec.experts_name, expert, module));
    };
    const Rows both = is_interleaved ? take("gate_up_proj").in_order(transposed_order(size, 2, 1)) : Rows();
    gates.push_back(is_interleaved ? both.part(0, size) : take(spec.input_names.front()));
    ups.push_back(is_interleaved ? both.part(size, size) : take(spec.input_names.back()));
    downs.push_back(take(spec.output_name));
  }
  if (spec.input_names.size() > 1) layer.add("ffn_gate_exps.weight", joined(gates), {spec.count, size, width});
  layer.add("ffn_up_exps.weight", joined(ups), {spec.count, size, width});
  layer.add("ffn_down_exps.weight",
            joined(downs).times(layer.scale * (whole.architecture.has(routing_keys) ? 1 : spec.router.scale)),
            {spec.count, width, size});
  if (is_interleaved) add_interleaved_biases(layer, spec);
  if (spec.latent_size) {
    layer.add("ffn_latent_down.weight", layer.take(spec.latent_name + ".fc1_latent_proj.weight"));
    layer.add("ffn_latent_up.weight", layer.take(spec.latent_name + ".fc2_latent_proj.weight"));
  }
  if (spec.shared) add_mlp(layer, *spec.shared, "_shexp");
  if (!spec.shared_gate_name.empty())
    layer.add("ffn_gate_inp_shexp.weight", layer.take(spec.shared_gate_name + ".weight"), {whole.model.hidden_size});
}

}  // namespace drover::checkpoint::gguf
