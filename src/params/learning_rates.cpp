#include "params/learning_rates.h"

namespace drover::params {

bool is_in_embedding_group(const ParameterTable& table, const Parameter& parameter) {
  return parameter.has_row_per_token() || (parameter.is_of_adapter() && (parameter.unit == table.embedding_unit() ||
                                                                         parameter.unit == table.head_unit()));
}

void assign_learning_rates(const config::Config& config, ParameterTable& table) {
  const double peak = config.learning_rate.value_or(0);
  if (peak == 0) return;
  const std::optional<double> of_embeddings =
      config.embedding_lr ? *config.embedding_lr / peak : config.embedding_lr_scale;
  for (ParameterId id = 0; id < table.size(); ++id) {
    const Parameter& parameter = table[id];
    if (of_embeddings && is_in_embedding_group(table, parameter)) {
      table.set_rate_factor(id, *of_embeddings);
    } else if (config.loraplus_lr_ratio && parameter.is_lora() && parameter.unit == table.embedding_unit()) {
      table.set_rate_factor(id, config.loraplus_lr_embedding / peak);
    } else if (config.loraplus_lr_ratio && (parameter.role == Role::lora_b || parameter.shape.size() == 1)) {
      table.set_rate_factor(id, *config.loraplus_lr_ratio);
    }
  }
}

}  // namespace drover::params
