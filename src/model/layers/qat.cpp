#include "model/layers/qat.h"

#include <fmt/format.h>

namespace drover::model {

void Qat::quantise_weight(const ops::Operations& ops, const at::Tensor& weight, const at::Tensor& out) const {
  ops.fake_quantise(config_.weight_dtype, config_.group_of(config_.weight_dtype), /*has_tensor_scale=*/true, weight,
                    out);
}

at::Tensor Qat::quantised_input(const ops::Operations& ops, const at::Tensor& x) const {
  const config::QatFormat format = config_.activation_dtype;
  if (format == config::QatFormat::none || x.numel() == 0) return x;
  at::Tensor out = x.new_empty(x.sizes());
  ops.fake_quantise(format, format == config::QatFormat::int8 ? x.size(1) : config_.group_of(format),
                    /*has_tensor_scale=*/false, x, out);
  return out;
}

void check_qat(const config::Config& config, const params::ParameterTable& table) {
  // An expert's last input is quantised after the router has weighted it, which changes only a power-of-two scale.
  if (config.qat.activation_dtype == config::QatFormat::mxfp4 && table.experts() > 0) {
    throw InputError(config.place_of("qat"), "`qat.activation_dtype: mxfp4` is not supported with experts",
                     "Use `int8` or `nvfp4`, or remove it");
  }
  for (const config::QatFormat format : {config.qat.weight_dtype, config.qat.activation_dtype}) {
    const int64_t group = config.qat.group_of(format);
    for (const params::Parameter& parameter : table.parameters()) {
      if (group == 0 || !parameter.is_block_linear() || table.is_of_tower(parameter) || parameter.shape[1] % group == 0)
        continue;
      throw InputError(config.place_of("qat"),
                       fmt::format("`qat` rounds groups of {}, and `{}` has {} inputs", group, parameter.module(),
                                   parameter.shape[1]),
                       "Use `int4` weights with a `group_size` that divides them");
    }
  }
}

}  // namespace drover::model
