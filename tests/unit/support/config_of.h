#pragma once

#include "config/config.h"

namespace drover::testing {

// The other parts have their defaults.
template <typename... Parts>
config::Config config_of(const Parts&... parts) {
  config::Config config;
  ((static_cast<Parts&>(config) = parts), ...);
  return config;
}

inline config::Config with_seed(uint64_t seed, config::Config config) {
  config.seed = seed;
  return config;
}

}  // namespace drover::testing
