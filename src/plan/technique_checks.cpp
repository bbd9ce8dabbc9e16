#include "plan/technique_checks.h"

#include <fmt/format.h>

#include <algorithm>

namespace drover {

void check_techniques(const Config& config, const ParameterTable& table) {
  if (const int64_t blocks = table.units() - 2; config.lisa_n_layers > blocks) {
    throw InputError(config.place_of("lisa_n_layers"),
                     fmt::format("`lisa_n_layers` is above the model's {} blocks", blocks), "Lower it");
  }
  // An expert's last input is rounded after the router has weighed it, which only a power-of-two scale can tell.
  const auto is_experts = [](const Parameter& row) { return row.expert.has_value(); };
  if (config.qat.activation_dtype == QatFormat::mxfp4 && std::ranges::any_of(table.rows(), is_experts)) {
    throw InputError(config.place_of("qat"), "`qat.activation_dtype: mxfp4` is not supported with experts",
                     "Use `int8` or `nvfp4`, or remove it");
  }
  for (const QatFormat format : {config.qat.weight_dtype, config.qat.activation_dtype}) {
    const int64_t group = config.qat.group_of(format);
    for (const Parameter& row : table.rows()) {
      if (group == 0 || !row.is_block_linear() || row.shape[1] % group == 0) continue;
      throw InputError(
          config.place_of("qat"),
          fmt::format("`qat` rounds groups of {}, and `{}` has {} inputs", group, row.module(), row.shape[1]),
          "Use `int4` weights with a `group_size` that divides them");
    }
  }
}

}  // namespace drover
