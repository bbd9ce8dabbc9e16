#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "checkpoint/gguf/conversion.h"

namespace drover::checkpoint::gguf {
namespace {

void set_recurrence_keys(Conversion& whole, const model::RecurrenceSpec& spec) {
  whole.require(spec.activation == kernels::Activation::silu, "choice of the activation after the convolution");
  whole.file.set_count(whole.key("ssm.conv_kernel"), spec.conv_kernel);
  whole.file.set_count(whole.key("ssm.inner_size"), spec.heads * spec.value_dim);
  whole.file.set_count(whole.key("ssm.state_size"), spec.key_dim);
  whole.file.set_count(whole.key("ssm.time_step_rank"), spec.heads);
  whole.file.set_count(whole.key("ssm.group_count"), spec.key_heads);
}

at::Tensor decay_rates(const at::Tensor& logarithms) { return logarithms.exp().neg(); }

}  // namespace

void convert(const LayerConversion& layer, const model::Mamba2Spec& spec) {
  Conversion& whole = layer.whole;
  const model::RecurrenceSpec& sizes = spec.recurrence;
  const int64_t values = sizes.heads * sizes.value_dim, keys = sizes.key_heads * sizes.key_dim;
  set_recurrence_keys(whole, sizes);
  whole.require(!whole.architecture.has(doubled_mamba) || values == 2 * whole.model.hidden_size,
                "expansion other than 2");
  whole.require(values % sizes.key_dim == 0, "state size that does not divide the inner size");
  whole.require(!spec.norm_epsilon || !spec.normalises_before_gate, "norm before the gate");
  if (sizes.least_time_step > 0 || std::isfinite(sizes.most_time_step))
    whole.deviations.insert("does not clamp Mamba's time steps");
  const auto take = [&](const char* name) { return layer.take(spec.name + "." + name); };

  const Rows projection = take("in_proj.weight");
  std::vector<Rows> parts;
  for (int64_t first = 0; const int64_t size : {values, values, keys, keys, sizes.heads}) {
    parts.push_back(projection.part(first, size).times(layer.input_scale * spec.multipliers.at(parts.size())));
    first += size;
  }
  layer.add("ssm_in.weight", joined(parts));
  layer.add("ssm_conv1d.weight", take("conv1d.weight"));
  layer.add("ssm_conv1d.bias", sizes.conv_bias ? take("conv1d.bias") : rows_of(at::zeros({values + 2 * keys})));
  layer.add("ssm_dt.bias", take("dt_bias"));
  layer.add("ssm_a", take("A_log").mapped(decay_rates), {sizes.heads, 1});
  layer.add("ssm_d", take("D"), {sizes.heads, 1});
  if (spec.norm_epsilon) layer.add("ssm_norm.weight", take("norm.weight"), {sizes.key_heads, values / sizes.key_heads});
  layer.add_output("ssm_out", spec.name + ".out_proj");
}

void convert(const LayerConversion& layer, const model::DeltaNetSpec& spec) {
  const model::RecurrenceSpec& sizes = spec.recurrence;
  const int64_t values = sizes.heads * sizes.value_dim, keys = 2 * sizes.key_heads * sizes.key_dim,
                group = sizes.heads / sizes.key_heads;
  set_recurrence_keys(layer.whole, sizes);
  layer.whole.require(sizes.key_dim == sizes.value_dim, "linear attention whose keys and values differ in size");
  const auto take = [&](const char* name) { return layer.take(std::string("linear_attn.") + name); };
  // For Qwen3.5, llama.cpp repeats all key heads in turn, and not each one in place. The value heads move to match.
  const auto order = [&](int64_t head_rows) {
    return spec.is_grouped_in_files ? transposed_order(1, sizes.heads, head_rows)
                                    : transposed_order(sizes.key_heads, group, head_rows);
  };
  const auto with_values_moved = [&](const Rows& rows) {
    return joined({rows.part(0, keys), rows.part(keys, values).in_order(order(sizes.value_dim))});
  };

  const Rows inputs = spec.is_grouped_in_files ? take("in_proj_qkvz.weight")
                                               : joined({take("in_proj_qkv.weight"), take("in_proj_z.weight")});
  layer.add("attn_qkv.weight", with_values_moved(inputs));
  layer.add("attn_gate.weight", inputs.part(keys + values, values).in_order(order(sizes.value_dim)));
  if (spec.is_grouped_in_files) {
    layer.add("ssm_ba.weight", take("in_proj_ba.weight").in_order(transposed_order(2, sizes.key_heads, group)));
  } else {
    layer.add("ssm_beta.weight", take("in_proj_b.weight").in_order(order(1)));
    layer.add("ssm_alpha.weight", take("in_proj_a.weight").in_order(order(1)));
  }
  layer.add("ssm_conv1d.weight", with_values_moved(take("conv1d.weight")));
  layer.add("ssm_dt.bias", take("dt_bias").in_order(order(1)));
  layer.add("ssm_a", take("A_log").mapped(decay_rates).in_order(order(1)));
  layer.add("ssm_norm.weight", take("norm.weight"));
  layer.add("ssm_out.weight",
            take("out_proj.weight").mapped([columns = at::tensor(order(sizes.value_dim))](const at::Tensor& x) {
              return x.index_select(1, columns);
            }));
}

void convert(const LayerConversion& layer, const model::ShortConvSpec& spec) {
  layer.whole.file.set_count(layer.whole.key("shortconv.l_cache"), spec.kernel_size);
  layer.add("shortconv.in_proj.weight", layer.take("conv.in_proj.weight"));
  layer.add("shortconv.conv.weight", layer.take("conv.conv.weight"));
  layer.add_output("shortconv.out_proj", "conv.out_proj");
}

}  // namespace drover::checkpoint::gguf
