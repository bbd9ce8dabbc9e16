// A config that trains or loads no adapter.
#pragma once

#include "config/config.h"

namespace drover {

inline void remove_adapter(Config& config) {
  config.adapter = AdapterKind::none;
  config.lora_model_dir.reset();
  config.lora_r.reset();
  config.lora_alpha.reset();
  config.lora_dropout.reset();
  config.lora_target_modules = {};
  config.lora_target_linear = false;
  config.lora_modules_to_save.clear();
  config.loftq = false;
}

}  // namespace drover
