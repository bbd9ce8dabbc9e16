#include "model/families/mamba_settings.h"

#include <fmt/format.h>

#include "base/json.h"

namespace drover::model {
namespace {

void read_time_step_limit(Settings& config, const char* key, RecurrenceSpec& recurrence) {
  if (!config.has(key)) return;
  const Json& limit = config.json().at(key);
  const bool is_pair = limit.is_array() && limit.size() == 2 && limit[0].is_number();
  const bool is_open = is_pair && limit[1] == Json{{"__float__", "Infinity"}};
  if (!is_open && !(is_pair && limit[1].is_number() && limit[0] <= limit[1]))
    throw config.error(key, fmt::format("is {:.60}", limit.dump()),
                       "Give the least and the most, such as [0.0, Infinity]");
  recurrence.least_time_step = limit[0];
  if (!is_open) recurrence.most_time_step = limit[1];
}

}  // namespace

Mamba2Spec read_mamba2(Settings& config, const std::string& heads_key, const std::string& head_dim_key,
                       const std::string& state_key) {
  // Nemotron-H's releases have older names for some, which win.
  const auto spelled = [&](const char* older, const char* key) { return config.has(older) ? older : key; };
  const char* const groups_key = spelled("mamba_n_groups", "n_groups");
  Mamba2Spec mamba{.recurrence = {.key_heads = config.size(groups_key, 8),
                                  .key_dim = config.size(state_key, 128),
                                  .heads = config.size(heads_key, 128),
                                  .value_dim = config.size(head_dim_key, 64),
                                  .conv_kernel = read_kernel_size(config, spelled("mamba_d_conv", "conv_kernel"), 4),
                                  .conv_bias = config.flag(spelled("mamba_conv_bias", "use_conv_bias"), true)},
                   .norm_epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5))};
  require_divides(config, groups_key, mamba.recurrence.key_heads, heads_key, mamba.recurrence.heads);
  read_time_step_limit(config, spelled("mamba_dt_limit", "time_step_limit"), mamba.recurrence);
  mamba.input_bias = mamba.output_bias = config.flag("use_bias", false);
  return mamba;
}

Mamba2Spec read_prefixed_mamba2(Settings& config, const Transformer& parts, int64_t width) {
  const int64_t heads = config.size("mamba_n_heads", 128);
  if (width % heads != 0 ||
      (config.json().value("mamba_d_head", Json("auto")) != "auto" && config.size("mamba_d_head") != width / heads)) {
    throw config.error("mamba_n_heads", fmt::format("is {}", heads),
                       fmt::format("Make it times `mamba_d_head` come to the mixer's width, which is {}", width));
  }
  Mamba2Spec mamba{.recurrence = {.key_heads = config.size("mamba_n_groups", 1),
                                  .key_dim = config.size("mamba_d_state", 256),
                                  .heads = heads,
                                  .value_dim = width / heads,
                                  .conv_kernel = read_kernel_size(config, "mamba_d_conv", 4),
                                  .conv_bias = config.flag("mamba_conv_bias", true),
                                  .activation = parts.mlp.activation},
                   .name = "mamba",
                   .norm_epsilon = parts.norm.epsilon};
  require_divides(config, "mamba_n_groups", mamba.recurrence.key_heads, "mamba_n_heads", heads);
  read_time_step_limit(config, "time_step_limit", mamba.recurrence);
  mamba.input_bias = mamba.output_bias = config.flag("mamba_proj_bias", false);
  return mamba;
}

}  // namespace drover::model
