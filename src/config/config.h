// The settings of a run, checked and with defaults filled in. A field has the name of its key; the key table
// (config/keys.cpp) holds each one's type, limits and meaning.
#pragma once

#include <map>
#include <string_view>

#include "config/adapter_config.h"
#include "config/data_config.h"
#include "config/device_config.h"
#include "config/model_config.h"
#include "config/objective_config.h"
#include "config/optimizer_config.h"
#include "config/output_config.h"
#include "config/parallel_config.h"
#include "config/qat_config.h"

namespace drover::config {

// The parts are base classes, since the file's keys are flat. A function takes the part that it needs, or the whole if
// it reports where a key was set. Once train::settle_plan has written the plan's batch sizes, nothing changes it.
struct Config : BaseModelConfig,
                LoraConfig,
                DataConfig,
                BatchConfig,
                OptimizerConfig,
                ObjectiveConfig,
                DeviceConfig,
                ParallelConfig,
                OutputConfig {
  // These apply to every model of the run.
  uint64_t seed = 42;
  QatConfig qat;
  std::vector<std::string> unfrozen_parameters;
  bool resize_token_embeddings_to_32x = false;

  std::string file;                                  // The config file.
  std::map<std::string, Place, std::less<>> places;  // The top-level keys that the user set, by line or by flag.

  // Gives one part its defaults again.
  template <typename Part>
  void reset() {
    static_cast<Part&>(*this) = {};
  }

  int64_t sequences_per_update() const {
    return (global_batch_size + minibatches_per_step() - 1) / minibatches_per_step();
  }
  bool is_set(std::string_view key) const { return places.contains(key); }
  // Where `key` was set; the file as a whole if it was not.
  Place place_of(std::string_view key) const {
    const auto found = places.find(key);
    return found == places.end() ? Place{file} : found->second;
  }
};

}  // namespace drover::config
